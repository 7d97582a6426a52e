// Conveniences for lists of mail. Every page works without them.
"use strict";

const boxes = [...document.querySelectorAll(".mail input[type=checkbox]")];
const all = document.querySelector("#select-all");

function showSelection() {
  const count = boxes.filter((box) => box.checked).length;
  all.checked = count === boxes.length;
  all.indeterminate = count > 0 && !all.checked;
  document.querySelector("#selected").textContent = count ? `${count} selected` : "Select all";
  for (const button of all.form.querySelectorAll(".toolbar button")) button.disabled = !count;
}

if (all) {
  all.addEventListener("change", () => boxes.forEach((box) => (box.checked = all.checked)));
  all.form.addEventListener("change", showSelection);
  addEventListener("pageshow", showSelection);
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input:not([type=checkbox])")) return;
  const rows = [...document.querySelectorAll(".mail > li")];
  const at = rows.indexOf(event.target.closest("li"));
  const action = {
    "/": () => document.querySelector("input[type=search]")?.focus(),
    j: () => rows[at + 1]?.querySelector("a").focus(),
    k: () => rows[at - 1]?.querySelector("a").focus(),
    x: () => rows[at]?.querySelector("input").click(),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
