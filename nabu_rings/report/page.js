const sliders = document.querySelectorAll(".slider input");
for (const slider of sliders) {
  slider.addEventListener("input", () => {
    document.documentElement.style.setProperty("--split", `${slider.value}%`);
    for (const other of sliders) other.value = slider.value;
  });
}

const buttons = document.querySelectorAll("nav button");
function showRow(row) {
  for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.row === row);
  for (const section of document.querySelectorAll("section")) section.hidden = section.dataset.row !== row;
}
for (const button of buttons) button.addEventListener("click", () => showRow(button.dataset.row));
showRow(document.querySelector('[aria-pressed="true"]')?.dataset.row);
