// The search box.

const search = {
  text: () => view.state.search.trim().toLowerCase(),
  matches: (name, text = search.text()) => name.toLowerCase().includes(text),
};

// `reveal` gives the changes that bring a text's matches into view.
function searchBox(reveal) {
  const box = html("input", { type: "search", placeholder: "Search names", "aria-label": "Search names", oninput: apply });

  function apply() {
    if (box.value === view.state.search) return;
    change({ search: box.value, operator: null, callers: null, ...reveal(box.value.trim().toLowerCase()) }, "search");
  }

  view.listeners.push(() => {
    if (box.value !== view.state.search) box.value = view.state.search;
  });
  // After Back, a browser puts the text in the box again, and may send no input event.
  addEventListener("pageshow", () => setTimeout(apply));
  return box;
}
