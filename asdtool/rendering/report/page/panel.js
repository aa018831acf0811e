// The side panel: its tabs, the list of turns to review, and the list of corrections.

const MAX_LISTED_TURNS = 30;
const MAX_LISTED_STEPS = 100;
const REVIEW_VIEW_SECONDS = 60; // the timeline zooms in at least this far, except for a long turn
const TAB_IDS = ["transcript", "review", "corrections"];

let reviewCursor; // the turn that was last opened from the review list

function showTab(activeId) {
  for (const id of TAB_IDS) {
    getElement(id).hidden = id !== activeId;
    getElement(`show-${id}`).ariaPressed = id === activeId;
  }
  if (activeId === "transcript") highlightCurrentLines(true);
}

// Review. An entry is {person, turn}.

const listTurnEntries = () => preview.listPeople().flatMap((person) => person.turns.map((turn) => ({ person, turn })));
const compareConfidences = (a, b) => a.confidence - b.confidence || a.start - b.start;
const listUnreviewedEntries = () =>
  listTurnEntries().filter(({ turn }) => !turn.isReviewed).sort((a, b) => compareConfidences(a.turn, b.turn));
const findIndexAfterCursor = (entries) =>
  entries.findIndex(({ turn }) => !reviewCursor || compareConfidences(turn, reviewCursor) > 0);

function reviewTurn({ person, turn }) {
  reviewCursor = turn;
  const duration = Math.max(Math.min(view.duration, REVIEW_VIEW_SECONDS), 2 * getDuration(turn));
  setView((turn.start + turn.end - duration) / 2, duration);
  seekToTurn({ person, turn });
  playSelectedTurn();
}

function reviewNextTurn() {
  const entries = listUnreviewedEntries();
  if (entries.length) reviewTurn(entries[findIndexAfterCursor(entries)] ?? entries[0]);
}

/** Confirms the selected turn. If it was opened from the review list, continues with the next one. */
function confirmTurnAndAdvance() {
  const isReviewing = selection.turn.start === reviewCursor?.start;
  confirmTurn();
  if (isReviewing) reviewNextTurn();
}

function renderReviewList() {
  const entries = listUnreviewedEntries();
  const firstIndex = clamp(findIndexAfterCursor(entries) - 3, 0, Math.max(entries.length - MAX_LISTED_TURNS, 0));
  const listedEntries = entries.slice(firstIndex, firstIndex + MAX_LISTED_TURNS);
  const countText = entries.length ? `${formatCount(entries.length, "turn")}, least confident first` : "None left";
  setText(getElement("review-count"), countText);
  // Rows are reused, so that a focused row keeps the focus.
  const list = getElement("review-list");
  while (list.children.length > listedEntries.length) list.lastChild.remove();
  listedEntries.forEach(({ person, turn }, rowIndex) => {
    const row = list.children[rowIndex] ?? list.appendChild(cloneTemplate("row"));
    [formatInterval(turn), person.name, turn.reason].forEach((text, index) => setText(row.children[index], text));
    row.style.setProperty("--color", person.color);
    row.ariaCurrent = turn === selection.turn ? "true" : null;
    row.onclick = () => reviewTurn({ person, turn });
  });
}

// Corrections

function describeSaveState() {
  if (!hasCorrections()) return "Select a turn, a person or a face, and correct it with the buttons below the video.";
  if (draft.savedAs) {
    const reloadHint = pageData.isBesideResult ? ", and then reload the page" : "";
    return `Saved. Apply the file with this command${reloadHint}:`;
  }
  return isStorageAvailable
    ? "Not saved yet. This browser keeps the corrections until you save them."
    : "Not saved yet, and this browser cannot keep them: save before you leave.";
}

function renderCorrections() {
  const describeStep = (step) => step.text + (step.shown ? "" : " (made on an earlier page: saved, but not previewed)");
  const listedSteps = draft.steps.slice(-MAX_LISTED_STEPS).reverse();
  getElement("draft-steps").replaceChildren(...listedSteps.map((step) => createElement("li", describeStep(step))));
  getElement("draft-steps").start = draft.steps.length;
  getElement("save-state").textContent = describeSaveState();
  getElement("apply").hidden = !hasCorrections() || hasUnsavedCorrections();
  getElement("command").textContent = buildApplyCommand();
  getElement("undo-command").textContent = buildUndoCommand();
  getElement("shells").hidden = getElement("apply").hidden && !pageData.history.length;
  for (const button of getElement("shells").children) button.ariaPressed = button.value === selectedShell;
  getElement("save").classList.toggle("unsaved", hasUnsavedCorrections());
  getElement("show-corrections").textContent = `Corrections${draft.steps.length ? ` (${draft.steps.length})` : ""}`;
}

function saveCorrections() {
  downloadCorrectionsFile();
  showTab("corrections");
  renderCorrections();
  // The panel is below the fold in a narrow window, and may itself be scrolled.
  getElement("corrections").scrollTop = 0;
  getElement("corrections").scrollIntoView({ block: "nearest" });
}

async function copyExportCommand() {
  getSelection().selectAllChildren(getElement("command")); // a fallback where pages may not use the clipboard
  await navigator.clipboard?.writeText(buildApplyCommand()).then(() => showStatus("Copied"), () => {});
}

function initializePanel() {
  const historyGroup = getElement("history");
  historyGroup.hidden = !pageData.history.length;
  historyGroup.firstElementChild.textContent = `${formatCount(pageData.history.length, "correction")} in the result`;
  historyGroup.querySelector("ol").append(...pageData.history.map((text) => createElement("li", text)));
  for (const id of TAB_IDS) getElement(`show-${id}`).onclick = () => showTab(id);
  getElement("show-transcript").hidden = !pageData.transcript.length;
  for (const button of getElement("shells").children) {
    button.onclick = () => {
      selectedShell = button.value;
      renderCorrections();
    };
  }
  getElement("copy").onclick = copyExportCommand;
  showTab(pageData.transcript.length ? "transcript" : "review");
}
