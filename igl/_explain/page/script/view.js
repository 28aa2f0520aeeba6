// What the tabs share: listings that can be filtered, a selected row, and its stalls.

// `sides` has the `order` of the rows and their `stalls`, for each listing. A subclass gives
// `listing(side)`, `heading()` and `details()`.
class View {
  constructor(root, rows, sides) {
    Object.assign(this, { root, rows, sides, selected: null, related: [] });
    this.side = Object.keys(sides).at(-1);
    this.byKey = new Map(rows.map((row, id) => [row.key, id]));
    for (const side of Object.values(sides)) {
      side.position = [];
      side.order.forEach((id, position) => (side.position[id] = position));
      side.stallsAt = rows.map(() => []);
      for (const stall of side.stalls) side.stallsAt[stall.at].push(stall);
    }
    this.find(".filter").addEventListener("input", () => this.filter());
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  show() {
    this.root.hidden = false;
    if (!this.find(".listing")) {
      this.find(".listings").append(...Object.keys(this.sides).map((side) => this.listing(side)));
    }
    this.draw();
  }

  draw() {}

  address(id, side = this.side) {
    return `#${side}-${this.rows[id].key}`;
  }

  // Returns what shows the place that an address names, if that is in this view.
  resolve(address) {
    const [, side, key] = address.match(/^#(\w+)-(.*)$/) ?? [];
    const id = this.byKey.get(key);
    return Object.hasOwn(this.sides, side) && id !== undefined && (() => this.select(id, side));
  }

  passes(id) {
    const { line, text, whole, source } = this.rows[id];
    const wanted = this.find(".filter").value.trim().toLowerCase();
    return !wanted || `${line} ${text} ${whole ?? ""} ${source}`.toLowerCase().includes(wanted);
  }

  filter() {
    for (const row of this.root.querySelectorAll(".row")) row.hidden = !this.passes(row.dataset.id);
    this.reveal();
  }

  // Returns the address of the next row that the filter lets through, in either direction.
  neighbour(by) {
    const { order, position } = this.sides[this.side];
    let at = this.selected === null ? (by > 0 ? 0 : order.length - 1) : position[this.selected] + by;
    while (at in order && !this.passes(order[at])) at += by;
    return at in order ? this.address(order[at]) : null;
  }

  select(id, side) {
    Object.assign(this, { selected: id, side });
    this.related = this.neighbours();
    if (!this.passes(id)) {
      this.find(".filter").value = "";
      this.filter();
    }
    this.mark();
    const locate = html("button", { class: "locate" }, "Show in the list");
    locate.addEventListener("click", () => this.locate());
    this.inspect([html("h2", {}, `Line ${this.rows[id].line}`), this.heading()],
      [html("p", {}, locate), this.details()]);
    this.reveal();
  }

  deselect() {
    Object.assign(this, { selected: null, related: [] });
    this.mark();
    document.getElementById("details").replaceChildren();
  }

  inspect(title, details) {
    const close = html("a", { class: "close", href: this.home }, "Close");
    const panel = document.getElementById("details");
    panel.replaceChildren();
    build(panel, {}, [html("div", { class: "title" }, title, close), details]);
    panel.parentNode.scrollTop = 0;
  }

  neighbours() {
    const { stalls } = this.sides[this.side], id = this.selected;
    return stalls.flatMap(({ at, waits_for }) => (at === id ? [waits_for] : waits_for === id ? [at] : []));
  }

  mark() {
    const related = new Set(this.related);
    for (const element of this.root.querySelectorAll(".bar, .row")) {
      const id = +element.dataset.id;
      element.classList.toggle("selected", id === this.selected);
      element.classList.toggle("related", id !== this.selected && related.has(id));
    }
  }

  // Scrolls the panes, and never the page.
  reveal() {
    for (const row of this.root.querySelectorAll(".row.selected:not([hidden])")) {
      const pane = row.parentNode, offset = row.offsetTop - pane.scrollTop;
      const covered = pane.querySelector(".heads")?.offsetHeight ?? 0;
      if (offset < covered || offset > pane.clientHeight - row.offsetHeight) {
        pane.scrollTop = row.offsetTop - pane.clientHeight / 2;
      }
    }
  }

  locate() {
    this.find(`.listing[data-side=${this.side}] .row.selected`)?.scrollIntoView({ block: "center" });
  }

  quote(id, lead) {
    const { line, text, source } = this.rows[id];
    return html("div", { class: "quote" }, lead ? [muted(lead), " "] : [],
      html("a", { class: "line", href: this.address(id) }, `${line}: ${text}`),
      source ? [" ", html("span", { class: "source" }, source)] : []);
  }

  stallDetails() {
    const { stalls, stallsAt } = this.sides[this.side];
    const cost = ({ clocks, cause }) => `${plural(clocks, "modelled clock")}: ${cause}`;
    const waits = stallsAt[this.selected].map((stall) => html("div", { class: "waits" },
      html("p", {}, cost(stall), stall.added && `, in a predicted ${stall.added} before it`),
      stall.relation ? because(this.quote(stall.waits_for, stall.relation)) : []));
    const held = stalls.filter((stall) => stall.waits_for === this.selected)
      .toSorted((a, b) => b.clocks - a.clocks);
    const others = held.map((stall) => (
      html("div", { class: "holds" }, this.quote(stall.at), because(cost(stall)))));
    const sections = [titled("It stalls", waits), titled("It holds up", others)];
    return held[0]?.clocks > stallsAt[this.selected][0]?.clocks ? sections.toReversed() : sections;
  }
}
