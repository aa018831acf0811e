// Rendering the whole page, and starting it.

/** Renders everything that depends on the selection. */
function renderSelection() {
  buildLanes();
  drawLanes();
  renderReviewList();
  updatePlayhead(playheadTime);
}

/** Renders everything that depends on the preview. */
function renderPage() {
  const people = preview.listPeople();
  getElement("summary").textContent = [
    formatCount(people.filter((person) => person.turns.length && !isOffscreen(person)).length, "speaker"),
    `${formatCount(people.filter((person) => person.tracks.length).length, "person", "people")} visible`,
    formatCount(people.reduce((sum, person) => sum + person.turns.length, 0), "turn"),
  ].join(" · ");
  renderLineSpeakers();
  renderCorrections();
  renderSelection();
}

function initializePage() {
  getElement("summary").title = Object.entries(pageData.models).map((entry) => entry.join(": ")).join("\n");
  getElement("warnings").append(...pageData.warnings.map((warning) => createElement("li", warning)));
  getElement("score-legend").textContent = `score: probability of speaking, threshold ${pageData.threshold}`;
  // The pruning is stored only here, because two tabs with different versions of the page would otherwise trigger
  // each other's storage events indefinitely.
  if (loadDraft()) storeDraft(draft.savedAs);
  initializeCommands();
  initializeTranscript();
  initializeTimeline();
  initializeOverlay();
  initializeMediaFile();
  initializePanel();
  initializePlayer();
  renderPage();
  seekTo(pageData.start);
  // The same page in another tab shares the draft.
  window.onstorage = ({ key }) => key === STORAGE_KEY && runAndRefresh(loadDraft);
  window.onbeforeunload = (event) => {
    if (hasUnsavedCorrections() && !isStorageAvailable) event.preventDefault();
  };
}

initializePage();
