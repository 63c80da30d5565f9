"""The exports that the table reader recognises, as data.

Column names are compared by `key`, so case, spaces and punctuation do not matter. In a list of
names the first one present wins, `a+b` joins two columns, and `*` matches anything.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache


@lru_cache(maxsize=1 << 14)
def key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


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
    separator: str | None = None  # between skills; None leaves it to the cells
    number_separators: str = ""  # besides the usual ones, between skills that are numbers
    units: dict[str, str] = field(default_factory=dict)  # role: unit
    student_from_file: bool = False  # without a student column, a file is a student
    order_is_id: bool = False  # rows that share an order number are one answer
    always: tuple[Keep, ...] = ()  # where the file has their columns
    filters: dict[str, tuple[Keep, ...]] = field(default_factory=dict)
    paper_joins_skills: bool = False  # the "paper" filter makes each list of skills one skill
    metadata_keys: dict[str, str] = field(default_factory=dict)  # metadata's column: the log's


USUAL_NAMES = {
    "student": "studentid userid learnerid pupilid student user uid learner anonstudentid itestid "
    "pupil studentname username",
    "item": "item itemid problemid questionid exerciseid question problem exercise taskid task "
    "problemname itemname qid",
    "skill": "skill skills skillid skillids skillname skillnames kc kcs kcid knowledgecomponent "
    "concept concepts conceptid topic topicid tag tags subjectid objectiveid objective "
    "learningobjective knowledgecode",
    "correct": "correct iscorrect correctness answeredcorrectly outcome correctfirstattempt "
    "firstattempt score result success label response",
    "answer": "",
    "key": "",
    "time": "timestamp timestampms datetime date+time time starttime answeredat dateanswered "
    "submittedat createdat timems date",
    "order": "order orderid logid",
    "bundle": "bundle bundleid",
    "response_time": "responsetime responsetimems responsems msfirstresponse timetaken timespent "
    "duration durationms latency elapsedtime",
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
        number_separators="_",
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
        "anonstudentid outcome stepname",
        _STEPS
        | {"correct": "outcome", "time": "time", "order": "row", "response_time": "durationsec"},
        missing=(".",),
        separator="~~",
        always=(Keep("attemptatstep", r"1", "are not the first attempt at a step"),),
        filters={"paper": ()},
    ),
    Format(
        "KDD Cup 2010",
        "anonstudentid correctfirstattempt",
        _STUDENT_STEP | {"correct": "correctfirstattempt"},
        missing=(".",),
        separator="~~",
        order_is_id=True,  # it follows the steps' ends, so a step that went wrong comes late
        filters={"paper": ()},
    ),
    Format(
        "DataShop student-step",
        "anonstudentid firstattempt",
        _STUDENT_STEP | {"correct": "firstattempt"},
        missing=(".",),
        separator="~~",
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
        filters={"paper": ()},
        paper_joins_skills=True,
    ),
    Format(
        "Riiid",
        "userid contentid answeredcorrectly",
        {"item": "contentid", "skill": "tags " + USUAL_NAMES["skill"], "bundle": "taskcontainerid"},
        number_separators=" ",
        units={"time": "ms"},
        always=(Keep("contenttypeid", r"(?i)0|false", "are lectures"),),
        metadata_keys={"questionid": "contentid"},
    ),
    Format(
        "EdNet KT1",
        "solvingid questionid useranswer",
        {"answer": "useranswer", "key": "correctanswer", "bundle": "solvingid"},
        missing=("-1",),
        units={"response_time": "ms"},
        student_from_file=True,
    ),
    Format("long table", "", {}),
)
MATRIX = Format("response matrix", "", {})
TOTALS = r"(?i)(grand |class )?(totals?|sum|summary|average|avg|mean)( score)?:?"

# The layouts below hold each student's answers as lists, which sequences.py unpacks into rows.
PYKT_SIGNATURE = {"uid", "responses"}
PYKT = Format(
    "pyKT",
    "",
    {
        "item": "questions",
        "skill": "concepts",
        "correct": "responses",
        "time": "timestamps",
        "order": "isrepeat",
        "response_time": "usetimes",
    },
    separator="_",
    units={"time": "ms", "response_time": "ms"},
    order_is_id=True,
    always=(Keep("selectmasks", r"1", "are padding, or repeat an earlier window"),),
    filters={"paper": ()},
)
PYEDMINE = Format(
    "PyEdmine",
    "",
    {
        "item": "questionseq",
        "skill": "conceptseq",
        "correct": "correctnessseq correctseq",
        "time": "timeseq",
        "response_time": "usetimeseq",
        "attempts": "numattemptseq",
        "hints": "numhintseq",
    },
    number_separators="_",
    always=(Keep("maskseq", r"1", "are padding"),),
)
# A sequence file's lines have no names. These are the ones that they are given.
LINE_NAMES = {
    "item": "items",
    "skill": "skills",
    "correct": "answers",
    "time": "timestamps",
    "response_time": "usetimes",
}
# What each line of a student's block holds, after the header.
SEQUENCE_LINES = {
    3: ("skill", "correct"),
    4: ("item", "skill", "correct"),
    6: ("item", "skill", "correct", "time", "response_time"),
}
SEQUENCE_FORMATS = {
    3: Format("3-line sequence file", "", LINE_NAMES, filters={"paper": ()}),
    4: Format("4-line sequence file", "", LINE_NAMES, filters={"paper": ()}),
    6: replace(PYKT, name="pyKT data.txt", columns=LINE_NAMES),
}
