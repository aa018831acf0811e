// The commands, with their buttons and keyboard shortcuts.

const hasSelectedTurn = () => selection.turn;
const hasSelectedPerson = () => selection.person;
const canDropPerson = () => selection.person && !isOffscreen(selection.person);
const hasAppearances = () => selection.person?.tracks.length;
const hasTranscript = () => pageData.transcript.length;

/** Runs `changeDraft`, and renders the changed preview. */
function runAndRefresh(changeDraft) {
  changeDraft();
  refreshPage();
}

/** Inverts the toggle button with `id`, and returns whether it is now pressed. */
function toggleButton(id) {
  const isPressed = getElement(id).ariaPressed !== "true";
  getElement(id).ariaPressed = isPressed;
  drawOverlay();
  return isPressed;
}

// By group. Each row is [button id, shortcuts, description, action, whether it is enabled].
const COMMAND_TABLE = {
  Playback: [
    ["play", "Space K", "Play or pause", togglePlayback],
    [null, "L", "Play the selected turn", playSelectedTurn, hasSelectedTurn],
    [null, "←", "Back 5 s", () => seekTo(playheadTime - SKIP_SECONDS)],
    [null, "→", "Forward 5 s", () => seekTo(playheadTime + SKIP_SECONDS)],
    [null, ",", "Back one frame", () => seekToAdjacentFrame(-1)],
    [null, ".", "Forward one frame", () => seekToAdjacentFrame(1)],
    [null, "↑", "Previous transcript line", () => seekToAdjacentLine(-1), hasTranscript],
    [null, "↓", "Next transcript line", () => seekToAdjacentLine(1), hasTranscript],
    [null, "Home", "Go to the start", () => seekTo(pageData.start)],
    [null, "End", "Go to the end", () => seekTo(pageData.end)],
    ["mute", "M", "Mute", () => (video.muted = toggleButton("mute"))],
  ],
  View: [
    ["show-boxes", "B", "Show or hide the boxes", () => toggleButton("show-boxes")],
    ["zoom-in", "+ =", "Zoom in", () => zoomView(1 / 2)],
    ["zoom-out", "-", "Zoom out", () => zoomView(2)],
    [null, "[", "Pan left", () => panView(-1 / 2)],
    [null, "]", "Pan right", () => panView(1 / 2)],
    ["help", "?", "List the shortcuts", () => getElement("shortcuts").showModal()],
  ],
  Selection: [
    ["review-next", "C", "Review the next least confident turn", reviewNextTurn],
    ["previous-turn", "P", "Previous turn", () => seekToAdjacentTurn(-1)],
    ["next-turn", "N", "Next turn", () => seekToAdjacentTurn(1)],
    [null, "F", "Next face in the frame", selectNextFace],
    ["next-appearance", "V", "The person's next appearance", () => seekToAdjacentAppearance(1), hasAppearances],
    [null, "Shift+V", "The person's previous appearance", () => seekToAdjacentAppearance(-1), hasAppearances],
    [null, "Esc", "Clear the selection", () => setSelection(), hasSelectedPerson],
  ],
  "Selected turn": [
    ["confirm-turn", "Y", "Confirm", confirmTurnAndAdvance, hasSelectedTurn],
    ["reassign-turn", "G", "Reassign all or part of it", openReassignDialog, hasSelectedTurn],
    ["delete-turn", "X Delete", "Delete", deleteTurn, hasSelectedTurn],
    ["set-turn-start", "I", "Set its start to the playhead", setTurnStart, canSetTurnStart],
    ["set-turn-end", "O", "Set its end to the playhead", setTurnEnd, canSetTurnEnd],
  ],
  "Selected person": [
    ["rename-person", "R", "Rename", openRenameDialog, hasSelectedPerson],
    ["merge-person", "J", "Merge into another person", openMergeDialog, hasSelectedPerson],
    ["drop-person", "Shift+D", "Drop as a false detection", dropPerson, canDropPerson],
    ["add-turn", "A", "Add a turn at the playhead", addTurn, hasSelectedPerson],
    ["move-track", "T", "Move all or part of this track to another person", openMoveDialog, getSelectedTrack],
    ["drop-track", "D", "Drop this track", dropTrack, getSelectedTrack],
  ],
  Corrections: [
    ["undo", "Z Ctrl+Z", "Undo", () => runAndRefresh(undoStep), () => draft.steps.length],
    ["redo", "Shift+Z Ctrl+Shift+Z", "Redo", () => runAndRefresh(redoStep), () => draft.undone.length],
    ["save", "S Ctrl+S", "Save the corrections as a file", saveCorrections, hasCorrections],
  ],
};
const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
const SYMBOLS_BY_CODE = { Comma: ",", Period: ".", BracketLeft: "[", BracketRight: "]" };
// A held key repeats only these. Any other would toggle rapidly, or edit turns that the user has not heard.
const REPEATING_SHORTCUTS = new Set("← → ↑ ↓ , . + = - [ ] P N V Shift+V Z Ctrl+Z Shift+Z Ctrl+Shift+Z".split(" "));

const commands = Object.entries(COMMAND_TABLE).flatMap(([group, rows]) =>
  rows.map(([id, shortcuts, description, run, isEnabled = () => true]) => (
    { group, button: id && getElement(id), shortcuts: shortcuts.split(" "), description, run, isEnabled }
  )),
);

/** Returns the key of `event`. For a non-Latin character, it is the key at that position on a US keyboard. */
function getLatinKey({ key, code }) {
  if (/^\p{ASCII}*$/u.test(key)) return key;
  return /^Key([A-Z])$/.exec(code)?.[1] ?? SYMBOLS_BY_CODE[code] ?? key;
}

/** Names a key event as in `COMMAND_TABLE`, ignoring the Shift or AltGr that a symbol needs on some layouts. */
function formatShortcut(event) {
  const latinKey = getLatinKey(event);
  const isLetter = /^[a-z]$/i.test(latinKey);
  const key = isLetter ? latinKey.toUpperCase() : (KEY_NAMES[latinKey] ?? latinKey);
  const isAltSymbol = !isLetter && latinKey.length === 1 && event.altKey;
  const modifiers = [
    (event.ctrlKey || event.metaKey) && !isAltSymbol && "Ctrl",
    event.altKey && !isAltSymbol && "Alt",
    event.shiftKey && isLetter && "Shift",
  ];
  return [...modifiers.filter(Boolean), key].join("+");
}

function handleKeyDown(event) {
  const shortcut = formatShortcut(event);
  const command = commands.find(({ shortcuts }) => shortcuts.includes(shortcut));
  // Space activates a focused control, except for list rows and lane headers, which Enter activates.
  const isOnControl = event.target.matches("button:not(.row, .lane-header), input, summary");
  if (!command?.isEnabled() || (shortcut === "Space" && isOnControl) || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (!event.repeat || REPEATING_SHORTCUTS.has(shortcut)) command.run();
}

function renderToolbar() {
  const [{ person, turn }, track] = [selection, getSelectedTrack()];
  setText(getElement("selected-turn"), turn ? `Turn ${formatInterval(turn)}` : "Turn: click one in a lane");
  setText(getElement("selected-person"), `Person: ${person ? formatName(person.name) : "click a name or a face"}`);
  setText(getElement("selected-track"), track ? `Track ${track.id}` : "Track");
  for (const { button, isEnabled } of commands) if (button) button.disabled = !isEnabled();
}

function initializeCommands() {
  const sectionsByGroup = new Map();
  for (const { group, button, shortcuts, description, run } of commands) {
    if (button) Object.assign(button, { onclick: () => run(), title: `${description} (${shortcuts[0]})` });
    if (!sectionsByGroup.has(group)) {
      sectionsByGroup.set(group, createElement("section"));
      sectionsByGroup.get(group).append(createElement("h2", group));
    }
    const row = sectionsByGroup.get(group).appendChild(createElement("p"));
    row.appendChild(createElement("span")).append(...shortcuts.map((shortcut) => createElement("kbd", shortcut)));
    row.append(description);
  }
  getElement("shortcuts").firstElementChild.append(...sectionsByGroup.values());
  document.onkeydown = handleKeyDown;
  // A clicked control does not take the focus, so that Space still toggles playback.
  document.onmousedown = (event) => event.target.closest("button, summary") && event.preventDefault();
}
