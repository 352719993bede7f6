// Shows the changed queries that suit the three controls. Without it, the page lists them all.
const [comparison, change, search] = ["comparison", "change", "search"].map((id) => document.getElementById(id));

function filter() {
  const wanted = search.value.trim().toLowerCase();
  let shown = 0;
  for (const group of document.querySelectorAll(".changes")) {
    group.hidden = group.dataset.comparison !== comparison.value;
    for (const query of group.hidden ? [] : group.querySelectorAll(".query")) {
      const text = [...query.querySelectorAll(".said")].map((part) => part.textContent).join("\n").toLowerCase();
      query.hidden = !(["", query.dataset.change].includes(change.value) && text.includes(wanted));
      shown += !query.hidden;
    }
  }
  document.getElementById("shown").textContent = `${shown} shown`;
}

const controls = document.getElementById("controls");
controls.hidden = false;
controls.addEventListener("input", filter);
filter();
