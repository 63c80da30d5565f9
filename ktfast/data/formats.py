"""The exports that the table reader recognises, as data.

Column names are compared by `key`, so case, spaces and punctuation do not matter. In a list of
names the first one present wins, `a+b` joins two columns, and `*` matches anything.
"""

import re
from dataclasses import dataclass, field


def key(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).lower())


@dataclass(frozen=True)
class Keep:
    """Rows stay if the first of these columns that the file has matches the pattern in full."""

    columns: str
    pattern: str
    dropped: str  # describes the other rows


@dataclass(frozen=True)
class Format:
    name: str
    signature: str  # columns that together identify it
    columns: dict[str, str]  # role: names; roles not listed take the usual names, "" takes none
    missing: tuple[str, ...] = ()  # besides an empty cell, in item and skill columns
    separators: dict[str, str] = field(default_factory=dict)  # column: pattern between skills
    order_is_id: bool = False  # rows that share an order number are one answer
    sort_by: tuple[str, ...] = ("time", "order")
    always: tuple[Keep, ...] = ()
    filters: dict[str, tuple[Keep, ...]] = field(default_factory=dict)
    paper_joins_skills: bool = False  # the "paper" filter makes each list of skills one skill
    metadata_keys: dict[str, str] = field(default_factory=dict)  # metadata's column: the log's


USUAL_NAMES = {
    "student": "student studentid userid user uid learnerid learner anonstudentid itestid pupilid "
    "pupil studentname username",
    "item": "item itemid problemid questionid exerciseid question problem exercise taskid task "
    "problemname itemname qid",
    "skill": "skill skills skillid skillids skillname skillnames kc kcs kcid knowledgecomponent "
    "concept concepts conceptid topic topicid tag tags subjectid",
    "correct": "correct iscorrect correctness answeredcorrectly outcome correctfirstattempt "
    "firstattempt score result success label response",
    "time": "timestamp timestampms datetime date+time time starttime answeredat dateanswered "
    "submittedat createdat timems date",
    "order": "order orderid logid",
    "response_time": "responsetime responsetimems responsems msfirstresponse timetaken timespent "
    "duration durationms latency",
    "attempts": "attempts attemptcount countattempts numattempts",
    "hints": "hints hintcount counthints numhints hintsused",
    "first_action": "firstaction",
}

_STEPS = {"student": "anonstudentid", "item": "problemname+stepname", "skill": "kcdefault kc*"}
_STUDENT_STEP = _STEPS | {
    "time": "firsttransactiontime stepstarttime",
    "order": "row",
    "response_time": "stepdurationsec",
}
# DataShop adds these skill models to every export; `kc*` takes them only if there is no other.
LAST_RESORTS = ("kcuniquestep", "kcsinglekc")

FORMATS = (
    Format(
        "ASSISTments 2009",
        "orderid userid problemid",
        {"skill": "skillid skillname " + USUAL_NAMES["skill"], "order": "orderid"},
        separators={"skillid": r"(?<=\d)_(?=\d)"},
        order_is_id=True,
        filters={
            "paper": (Keep("skillname skillid", r".+", "have no named skill"),),
            "no-scaffolding": (Keep("original", r"1", "are scaffolding"),),
        },
    ),
    Format(
        "ASSISTments 2015",
        "userid logid sequenceid",
        {"skill": "sequenceid", "order": "logid"},
        filters={"paper": (Keep("correct", r"[01](\.0*)?", "have partial credit"),)},
    ),
    Format(
        "ASSISTments 2017",
        "problemid starttime avecorrect",
        # Its counts of attempts and hints run on across a problem's actions, and are left out.
        {"student": "studentid itestid", "time": "starttime", "attempts": "", "hints": "hint"},
        filters={"paper": ()},
    ),
    Format(
        "DataShop transactions",
        "anonstudentid outcome attemptatstep",
        _STEPS
        | {"correct": "outcome", "time": "time", "order": "row", "response_time": "durationsec"},
        missing=(".",),
        always=(Keep("attemptatstep", r"1", "are not the first attempt at a step"),),
        filters={"paper": ()},
    ),
    Format(
        "KDD Cup 2010",
        "anonstudentid correctfirstattempt",
        _STUDENT_STEP | {"correct": "correctfirstattempt"},
        missing=(".",),
        sort_by=("order",),
        filters={"paper": ()},
    ),
    Format(
        "DataShop student-step",
        "anonstudentid firstattempt",
        _STUDENT_STEP | {"correct": "firstattempt"},
        missing=(".",),
        filters={"paper": ()},
    ),
    Format(
        "Junyi",
        "userid exercise timedone",
        {"item": "exercise", "skill": "topic", "time": "timedone"},
        filters={"paper": (Keep("hintused", r"(?i)false|0", "used a hint"),)},
        metadata_keys={"name": "exercise"},
    ),
    Format(
        "Eedi",
        "userid questionid answerid iscorrect",
        {"skill": "subjectid", "time": "dateanswered"},
        separators={"subjectid": r"[\[\],]"},
        filters={"paper": ()},
        paper_joins_skills=True,
    ),
    Format("long table", "", {}),
)

# pyKT's tables hold a student, or a window of one, in each row, as comma-joined lists.
PYKT_SIGNATURE = {"uid", "responses"}
PYKT_LISTS = {
    "item": "questions",
    "skill": "concepts",
    "correct": "responses",
    "time": "timestamps",
    "response_time": "usetimes",
    "mask": "selectmasks",
    "repeat": "isrepeat",
}
# What each line of a student's block holds in a sequence file, after the header.
SEQUENCE_LINES = {
    3: ("skill", "correct"),
    4: ("item", "skill", "correct"),
    6: ("item", "skill", "correct", "time", "response_time"),
}
