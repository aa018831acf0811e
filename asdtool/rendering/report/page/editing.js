// The selection, and the corrections that the user can apply to it.

const NEW_TURN_SECONDS = 1;
const MIN_TURN_SECONDS = 0.02;

const selection = { person: undefined, turn: undefined, trackId: undefined };

function setSelection(person, turn, track) {
  Object.assign(selection, { person, turn, trackId: track?.id });
  renderSelection();
}

/** Returns the selected person's track at the playhead. If there are several, the clicked one is preferred. */
function getSelectedTrack() {
  const tracks = selection.person?.tracks.filter((track) => containsTime(track, playheadTime)) ?? [];
  return tracks.find(({ id }) => id === selection.trackId) ?? tracks[0];
}

/** Renders a changed preview, and selects the person called `name` and their turn at `time`. */
function refreshPage(name = selection.person?.name, time = selection.turn && getMidpoint(selection.turn)) {
  const person = preview.listPeople().find((other) => other.name === name);
  Object.assign(selection, { person, turn: person && findIntervalAt(person.turns, time ?? NaN) });
  renderPage();
  if (person) scrollToLane(person);
}

// Turns

/**
 * Returns the correction that transfers `interval` from `person` to `targetName` (undefined: nobody).
 * If no third person speaks in it, it is taken from everybody, which then also holds in any other analysis.
 */
function createAssignment(interval, person, targetName) {
  const isThirdPerson = (other) => other !== person && other.name !== targetName;
  const isSpeaking = (other) => other.turns.some((turn) => measureOverlap(turn, interval) > 0);
  const hasOverlap = preview.listPeople().some((other) => isThirdPerson(other) && isSpeaking(other));
  const [start, end] = [interval.start, interval.end].map(roundTime);
  return {
    action: "assign",
    start,
    end,
    person: hasOverlap ? person.name : undefined,
    to: targetName,
    whole_turn: person.turns.some((turn) => turn.start === start && turn.end === end),
  };
}

function reassignTurn(interval, targetName, description) {
  const { person } = selection;
  recordStep(`${formatInterval(interval)} ${description}`, (addCorrection) =>
    addCorrection(createAssignment(interval, person, targetName)),
  );
  refreshPage(targetName ?? person.name, targetName === undefined ? NaN : getMidpoint(interval));
}

function confirmTurn() {
  const { turn, person } = selection;
  reassignTurn(turn, person.name, `confirmed as ${formatName(person.name)}`);
}

function deleteTurn() {
  reassignTurn(selection.turn, undefined, `deleted from ${formatName(selection.person.name)}`);
}

function openReassignDialog() {
  const { turn } = selection;
  openPersonPicker(`Who speaks in ${formatInterval(turn)}?`, { mode: "turn", interval: turn }, (name, interval) =>
    reassignTurn(interval, name, `reassigned from ${formatName(selection.person.name)} to ${formatName(name)}`),
  );
}

/** Gives the selected person a turn from `start` to `end`, which replaces any `replacedTurn`. */
function setTurn(start, end, replacedTurn) {
  const { person } = selection;
  const interval = { start: Math.max(start, pageData.start), end: Math.min(end, pageData.end) };
  if (getDuration(interval) < MIN_TURN_SECONDS) return renderSelection();
  const suffix = replacedTurn ? `, not ${formatInterval(replacedTurn)}` : "";
  recordStep(`${formatName(person.name)} speaks in ${formatInterval(interval)}${suffix}`, (addCorrection) => {
    if (replacedTurn) addCorrection(createAssignment(replacedTurn, person, undefined));
    addCorrection(createAssignment(interval, person, person.name));
  });
  refreshPage(person.name, getMidpoint(interval));
}

/** Returns the playhead's time without the epsilon that a seek adds. */
function getEditTime() {
  const frameTime = frameTimes[findIndexAt(frameTimes, playheadTime)];
  return playheadTime - frameTime < 2 * SEEK_EPSILON_SECONDS ? frameTime : playheadTime - SEEK_EPSILON_SECONDS;
}

const canSetTurnStart = () => playheadTime < selection.turn?.end - MIN_TURN_SECONDS;
const canSetTurnEnd = () => playheadTime > selection.turn?.start + MIN_TURN_SECONDS;
const setTurnStart = () => setTurn(getEditTime(), selection.turn.end, selection.turn);
const setTurnEnd = () => setTurn(selection.turn.start, getEditTime(), selection.turn);
const addTurn = () => setTurn(getEditTime(), getEditTime() + NEW_TURN_SECONDS);

// People

function renameOrMergePerson(targetName) {
  const { name } = selection.person;
  const isMerge = preview.listPeople().some((other) => other.name === targetName);
  const description = `${formatName(name)} ${isMerge ? "merged into" : "renamed to"} ${formatName(targetName)}`;
  recordStep(description, (addCorrection) =>
    addCorrection({ action: isMerge ? "merge" : "rename", person: name, to: targetName }),
  );
  refreshPage(targetName);
}

function openRenameDialog() {
  openPersonPicker(`Rename ${formatName(selection.person.name)}`, { mode: "rename" }, renameOrMergePerson);
}

function openMergeDialog() {
  openPersonPicker(`Merge ${formatName(selection.person.name)} into`, { mode: "merge" }, renameOrMergePerson);
}

function dropPerson() {
  const { name } = selection.person;
  recordStep(`${formatName(name)} dropped`, (addCorrection) => addCorrection({ action: "drop", person: name }));
  refreshPage();
}

// Tracks

function dropTrack() {
  const track = getSelectedTrack();
  recordStep(`Track ${track.id} dropped`, (addCorrection) => addCorrection({ action: "drop" }, track));
  refreshPage();
}

function openMoveDialog() {
  const [person, track] = [selection.person, getSelectedTrack()];
  const splitTime = roundTime(frameTimes[findIndexAt(frameTimes, playheadTime)]);
  const options = { mode: "track", interval: track, splitTime };
  openPersonPicker(`Whose face is track ${track.id}?`, options, (name, interval) => {
    recordStep(`Track ${track.id} in ${formatInterval(interval)} moved to ${formatName(name)}`, (addCorrection) => {
      if (interval !== track) addCorrection({ action: "split", start: splitTime }, track);
      const movedId = interval.start === track.start ? track.id : preview.nextTrackId - 1;
      addCorrection({ action: "move", to: name }, person.tracks.find(({ id }) => id === movedId));
    });
    refreshPage(name);
  });
}
