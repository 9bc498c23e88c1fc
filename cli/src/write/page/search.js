// The search box, and who redraws when it changes.

const search = {
  text: "",
  listeners: [],
  matches: (name) => name.toLowerCase().includes(search.text),
};

function searchBox() {
  const box = html("input", { type: "search", placeholder: "Search names", "aria-label": "Search names", oninput: apply });

  function apply() {
    const text = box.value.trim().toLowerCase();
    if (text === search.text) return;
    search.text = text;
    search.listeners.forEach((redraw) => redraw());
  }

  onEscape(document, () => {
    box.value = "";
    apply();
  });
  // After Back, a browser puts the text in the box again, and may send no input event.
  addEventListener("pageshow", () => setTimeout(apply));
  return box;
}
