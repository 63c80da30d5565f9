// The tables and a student's view. Ids reach the page only as text nodes, and never as markup.
"use strict";

const ROWS_AT_FIRST = 40;
const MORE_ROWS = 500;
const MOST_UNPRACTISED = 60;
// As page.py numbers them.
const STANDINGS = ["Needs help", "Learning", "Too few answers", "Mastered"];
const NEEDS_HELP = 0;
const MASTERED = 3;

const data = JSON.parse(document.getElementById("data").textContent);
const word = document.body.dataset.word;
const Word = word[0].toUpperCase() + word.slice(1);
const dialog = document.querySelector("dialog");
const collator = new Intl.Collator("en", { numeric: true });

function rowsOf(columns, start = 0, count = columns.chance.length) {
  const names = Object.keys(columns);
  return Array.from({ length: count }, (_, i) => {
    const row = { row: start + i };
    for (const name of names) row[name] = columns[name][start + i];
    return row;
  });
}

const skills = rowsOf(data.skills);
const students = rowsOf(data.students);
let pairsSoFar = 0;
for (const student of students) {
  student.firstPair = pairsSoFar;
  pairsSoFar += student.practised;
}
const hasClock = students.some((student) => student.days !== null);

function pairsOf(student) {
  const pairs = rowsOf(data.pairs, student.firstPair, student.practised);
  return pairs.map((pair) => ({ ...pair, name: skills[pair.skill].name }));
}

function lastOutcomes({ answers, outcomes }) {
  const count = Math.min(answers, data.outcomesKept);
  return Array.from({ length: count }, (_, i) => (outcomes >> (count - 1 - i)) & 1);
}

function nextSkill({ firstPair, practised }) {
  const hasOne = practised > 0 && data.pairs.standing[firstPair] !== MASTERED;
  return hasOne ? skills[data.pairs.skill[firstPair]].name : null;
}

function needsHelpWith({ firstPair, practised }, skill) {
  const at = data.pairs.skill.slice(firstPair, firstPair + practised).indexOf(skill);
  return at >= 0 && data.pairs.standing[firstPair + at] === NEEDS_HELP;
}

// What goes in a cell.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const commas = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${commas(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (value) => `${value}%`;
const id = (name) => element("bdi", { className: "id", title: name }, name);
const ago = (days) => (days === 0 ? "within a day" : `${counted(days, "day")} ago`);

function button(kind, row, content) {
  const made = element("button", {}, content);
  made.dataset[kind] = row;
  return made;
}

function bar(value) {
  const meter = element("meter", { max: 100, value, ariaHidden: "true" });
  return element("span", { className: "bar" }, meter, element("span", {}, percent(value)));
}

function change(points) {
  if (points === 0) return "no change";
  const [className, sign] = points > 0 ? ["up", "▲ +"] : ["down", "▼ −"];
  return element("span", { className }, sign + counted(Math.abs(points), "point"));
}

function marks(outcomes) {
  const ariaLabel = outcomes.map((right) => (right ? "right" : "wrong")).join(", ");
  const shown = outcomes.map((right) =>
    element("span", { className: right ? "up" : "down" }, right ? "✓" : "✗"),
  );
  return element("span", { className: "outcomes", role: "img", ariaLabel }, ...shown);
}

// A table that sorts, searches and shows more rows on request. A column has a `title`, the `value`
// to sort a row by, and how to `show` that value. A null is shown as `none`, and sorts last.

function compare(a, b) {
  return typeof a === "string" ? collator.compare(a, b) || (a > b) - (a < b) : a - b;
}

class Listing {
  constructor(section, noun, columns) {
    this.section = section;
    this.noun = noun;
    this.rows = [];
    this.columns = columns.filter(Boolean);
    this.search = section.querySelector("input");
    this.more = section.querySelector(".more");
    this.headings = this.columns.map((column) => {
      const sorter = element("button", { onclick: () => this.sortBy(column) }, column.title);
      return element("th", { scope: "col", className: column.isText ? "" : "number" }, sorter);
    });
    section.querySelector("thead").append(element("tr", {}, ...this.headings));
    this.search?.addEventListener("input", () => this.draw());
    this.more.addEventListener("click", () => this.showMore());
  }

  show(rows) {
    this.rows = rows;
    this.sortedBy = null;
    this.draw();
  }

  sortBy(column) {
    this.direction = this.sortedBy === column ? -this.direction : 1;
    this.sortedBy = column;
    this.draw();
  }

  matching() {
    const rows = [...this.rows];
    if (this.sortedBy) {
      const { value } = this.sortedBy;
      rows.sort((first, second) => {
        const [a, b] = [value(first), value(second)];
        if (a === null || b === null) return (a === null) - (b === null);
        return this.direction * compare(a, b);
      });
    }
    const plain = (text) => text.normalize().toLowerCase();
    const sought = plain(this.search?.value.trim() ?? "");
    if (!sought) return rows;
    const isExact = (row) => [sought, `${this.noun} ${sought}`].includes(plain(row.name));
    const found = rows.filter((row) => plain(row.name).includes(sought));
    return this.sortedBy ? found : found.sort((a, b) => isExact(b) - isExact(a));
  }

  draw() {
    const order = this.direction > 0 ? "ascending" : "descending";
    this.columns.forEach((column, i) => {
      this.headings[i].ariaSort = column === this.sortedBy ? order : null;
    });
    this.found = this.matching();
    this.section.querySelector("tbody").replaceChildren();
    this.append(ROWS_AT_FIRST);
  }

  showMore() {
    const [firstNew] = this.append(MORE_ROWS);
    firstNew.tabIndex = -1;
    firstNew.focus(); // the button has moved below the new rows, or gone
  }

  append(count) {
    const body = this.section.querySelector("tbody");
    const start = body.rows.length;
    const added = this.found.slice(start, start + count).map((row) => this.line(row));
    body.append(...added);
    const [shown, total] = [body.rows.length, this.found.length];
    this.more.hidden = shown === total;
    this.section.querySelector("[role=status]").textContent =
      (shown < total ? `Showing ${commas(shown)} of ` : "") + `${counted(total, this.noun)}.`;
    return added;
  }

  line(row) {
    const cells = this.columns.map(({ value, show = commas, none = "–", isText }, i) => {
      const content = value(row) === null ? none : show(value(row), row);
      if (i === 0) return element("th", { scope: "row" }, content);
      return element("td", { className: isText ? "" : "number" }, content);
    });
    return element("tr", {}, ...cells);
  }
}

// The tables.

const field = (name) => (row) => row[name];
const skillColumn = { title: Word, value: field("name"), show: id, isText: true };
const averageColumn = {
  title: "Average chance",
  value: field("chance"),
  show: bar,
  none: "not practised",
};
const rightColumn = {
  title: "Right answers",
  value: (row) => row.right / row.answers,
  show: (_, row) => `${commas(row.right)} of ${commas(row.answers)}`,
};
const daysColumn = hasClock && { title: "Last answer", value: field("days"), show: ago };

const studentListing = new Listing(document.getElementById("students"), "student", [
  {
    title: "Student",
    value: field("name"),
    show: (name, student) => button("student", student.row, id(name)),
    isText: true,
  },
  { title: `${Word}s needing help`, value: field("needs_help") },
  { title: `${Word}s mastered`, value: field("mastered") },
  { title: `${Word}s practised`, value: field("practised") },
  { title: "Practise next", value: nextSkill, show: id, isText: true },
  averageColumn,
  { title: "Latest change", value: field("change"), show: change },
  rightColumn,
  daysColumn,
]);

const skillListing = new Listing(document.getElementById("skills"), word, [
  skillColumn,
  { title: "Revisit", value: field("revisit"), show: (yes) => (yes ? "yes" : "no"), isText: true },
  {
    title: "Students needing help",
    value: field("needs_help"),
    show: (count, skill) => (count ? button("skill", skill.row, commas(count)) : "0"),
  },
  { title: "Have mastered it", value: field("mastered") },
  { title: "Have practised it", value: field("practised") },
  { title: "Have not practised it", value: (skill) => students.length - skill.practised },
  averageColumn,
]);

const chanceColumn = { title: "Chance now", value: field("chance"), show: bar };
const outcomesColumn = {
  title: "Last answers, oldest first",
  value: (pair) => lastOutcomes(pair).filter(Boolean).length / lastOutcomes(pair).length,
  show: (_, pair) => marks(lastOutcomes(pair)),
};

const latestListing = new Listing(document.getElementById("latest"), word, [
  skillColumn,
  { title: "Chance before", value: field("before"), show: bar },
  chanceColumn,
  { title: "Change", value: (pair) => pair.chance - pair.before, show: change },
  outcomesColumn,
]);

const pairListing = new Listing(document.getElementById("practised"), word, [
  skillColumn,
  {
    title: "Standing",
    value: field("standing"),
    show: (standing) => element("span", { className: `standing-${standing}` }, STANDINGS[standing]),
    isText: true,
  },
  chanceColumn,
  rightColumn,
  outcomesColumn,
  daysColumn,
]);

function showStudent(student) {
  const pairs = pairsOf(student);
  const practised = new Set(pairs.map((pair) => pair.skill));
  const unpractised = skills.filter((skill) => !practised.has(skill.row));
  unpractised.sort((a, b) => b.practised - a.practised);
  const names = unpractised.slice(0, MOST_UNPRACTISED).map((skill) => id(skill.name));
  if (unpractised.length > names.length) {
    names.push(`and ${commas(unpractised.length - names.length)} more`);
  }
  const list = dialog.querySelector("#unpractised ul");
  list.replaceChildren(...names.map((name) => element("li", {}, name)));
  list.parentElement.hidden = !names.length;

  dialog.querySelector("h2 .id").textContent = student.name;
  dialog.querySelector(".summary").textContent =
    `Needs help with ${commas(student.needs_help)} of the ${counted(student.practised, word)} ` +
    `practised, and has mastered ${commas(student.mastered)}. ` +
    `Not practised: ${counted(unpractised.length, word)}.`;
  const latest = pairs.filter((pair) => pair.before !== null);
  latestListing.section.hidden = !latest.length;
  dialog.querySelector("#latest .rule span").textContent = counted(student.latest, "answer");
  latestListing.show(latest);
  pairListing.show(pairs);
  dialog.showModal();
  dialog.scrollTop = 0;
}

const skillChoice = document.querySelector("#students select");

function showStudents() {
  const skill = skillChoice.value;
  studentListing.show(skill ? students.filter((each) => needsHelpWith(each, +skill)) : students);
}

function showWhoNeedsHelp(skill) {
  skillChoice.value = skill;
  studentListing.search.value = "";
  showStudents();
  studentListing.section.scrollIntoView();
  skillChoice.focus({ preventScroll: true });
}

const choices = skills.filter((skill) => skill.needs_help).sort((a, b) => compare(a.name, b.name));
for (const skill of choices) skillChoice.add(new Option(skill.name, skill.row));
skillChoice.addEventListener("change", showStudents);
dialog.querySelector(".close").addEventListener("click", () => dialog.close());
document.addEventListener("click", ({ target }) => {
  const { student, skill } = target.closest("button")?.dataset ?? {};
  if (student) showStudent(students[student]);
  if (skill) showWhoNeedsHelp(skill);
});
showStudents();
skillListing.show(skills);
