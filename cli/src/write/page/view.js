// What the reader has chosen, and the steps that led there. Escape takes one step back.

const view = {
  state: { search: "", measure: "host", zoomed: null, operator: null, callers: null, call: 0, window: null },
  // Each is called after a change, with the state from before it.
  listeners: [],
  steps: [],
};

const hasAll = (state, values) => Object.entries(values).every(([key, value]) => state[key] === value);
const canHaveFocus = (node) => node && node !== document.body && node.isConnected && !node.disabled && !node.closest("[hidden]");

// Drawing takes elements out and puts them back, which costs them the focus.
function showState(state) {
  const [before, focused] = [view.state, document.activeElement];
  view.state = state;
  for (const redraw of view.listeners) redraw(before);
  if (canHaveFocus(focused)) focused.focus({ preventScroll: true });
}

// Changes with one `gesture`, such as the letters of a search, are one step.
function change(changes, gesture) {
  if (hasAll(view.state, changes)) return;
  if (!gesture || view.steps.at(-1)?.gesture !== gesture) view.steps.push({ state: view.state, focused: document.activeElement, gesture });
  showState({ ...view.state, ...changes });
}

// Makes a change that no step back undoes, and drops the steps that it leaves with nothing to do.
function changeForGood(changes) {
  const state = { ...view.state, ...changes };
  const steps = view.steps.map((step) => ({ ...step, state: { ...step.state, ...changes } }));
  view.steps = steps.filter((step, index) => !hasAll(step.state, steps[index + 1]?.state ?? state));
  showState(state);
}

// The focus stays where it is, unless the step has put it there. Then it returns to where the step was taken.
function stepBack() {
  const step = view.steps.pop();
  if (!step) return false;
  const focused = document.activeElement;
  const places = !step.gesture && focused.closest("#flame, #timeline") ? [step.focused, focused] : [focused, step.focused];
  showState(step.state);
  [...places, document.querySelector(".frame[tabindex='0']")].find(canHaveFocus)?.focus();
  return true;
}

onEscape(document, stepBack);
