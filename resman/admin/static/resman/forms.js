"use strict";

document.addEventListener("click", ({ target }) => {
  if (target.matches(".add-row-button")) {
    const template = target.closest(".rows").querySelector("template");
    const row = template.content.firstElementChild.cloneNode(true);
    template.before(row);
    row.firstElementChild.focus();
  } else if (target.matches(".remove-row-button")) {
    target.closest(".row").remove();
  }
});
