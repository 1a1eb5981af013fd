const controls = document.getElementById("controls");
if (controls) {
  const body = document.querySelector("#classes tbody"), rows = [...body.rows];
  controls.hidden = false;
  controls.querySelector("input").addEventListener("input", ({target}) => {
    const wanted = target.value.toLowerCase();
    for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  });
  controls.querySelector("select").addEventListener("change", ({target}) => {
    const key = row => target.value * row.dataset.records;
    body.replaceChildren(...[...rows].sort((a, b) => key(a) - key(b)));
  });
}
