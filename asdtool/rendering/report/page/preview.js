// An approximation of the result after the draft's corrections. `asdtool export` computes the exact one.

/**
 * A turn's `confidence` and `reason` come from timeline/confidence.py. It `isReviewed` if the user has set it.
 * @typedef {Interval & {isVisible: boolean, isReviewed: boolean, confidence?: number, reason?: string}} Turn
 */

/**
 * @typedef {object} Person
 * @property {number} key An identifier that a rename does not change.
 * @property {string} name
 * @property {string} color
 * @property {Turn[]} turns Sorted and disjoint.
 * @property {Track[]} tracks
 * @property {Interval[]} editedIntervals Where `turns` overrides this person's scores.
 * @property {object} [source] The entry of `pageData.people`. A person whom a correction created has none.
 */

const PERSON_COLORS = [
  "#2f7de1", "#d9730d", "#9a5fe0", "#0e9f9e", "#d6459a",
  "#6f9a1f", "#b5651d", "#5f6fe8", "#2aa0d6", "#b04fc4",
];
const OFFSCREEN_COLOR = "#858c96";

const isOffscreen = (person) => person.name === pageData.offscreenName;

class Preview {
  #nextKey = 0;
  #editedIntervals = []; // where the turns override everybody's scores

  constructor() {
    this.peopleByName = new Map();
    this.nextTrackId = pageData.nextTrackId;
    const people = pageData.people.map((source) => {
      const person = this.#getOrCreatePerson(source.name);
      person.source = source;
      person.turns = source.turns.map(([start, end, isVisible, confidence, reason]) => (
        { start, end, isVisible, confidence, reason, isReviewed: confidence === null }
      ));
      return person;
    });
    for (const source of pageData.tracks) {
      people[source.personIndex].tracks.push(createTrack(source.id, source, source.startFrame, source.stopFrame));
    }
    // The person of each line of `pageData.transcript`, if any. One whom only the transcript names has no lane.
    this.lineSpeakers = pageData.transcript.map((line) => line.person && this.#getOrCreatePerson(line.person));
  }

  /** Returns the people who have a turn or a track, in a stable order. */
  listPeople() {
    const getRank = (person) => (isOffscreen(person) ? Infinity : person.key);
    const people = [...this.peopleByName.values()].filter(({ turns, tracks }) => turns.length || tracks.length);
    return people.sort((a, b) => getRank(a) - getRank(b));
  }

  /** Returns whether `person` has a turn at `time` if a correction covers it, and otherwise `isSpeakingByScore`. */
  isSpeaking(person, time, isSpeakingByScore) {
    const isAtTime = (interval) => containsTime(interval, time);
    const isEdited = person.editedIntervals.some(isAtTime) || this.#editedIntervals.some(isAtTime);
    return isEdited ? Boolean(findIntervalAt(person.turns, time)) : isSpeakingByScore;
  }

  /** Applies one correction. Returns false if this page does not have its person or track. */
  applyCorrection(correction) {
    const [person, track] = this.#findSubject(correction);
    const hasSubject = (correction.person ?? correction.track) !== undefined;
    if (!person && hasSubject && correction.person !== correction.to) return false;
    if (correction.action === "assign") this.#assignInterval(correction, person);
    else if (correction.action === "split") this.#splitTrack(person, track, correction.start);
    else if (track) this.#moveTrack(person, track, correction.to);
    else this.#renamePerson(person, correction.to);
    return true;
  }

  #getOrCreatePerson(name) {
    if (!this.peopleByName.has(name)) {
      const key = this.#nextKey++;
      const color = name === pageData.offscreenName ? OFFSCREEN_COLOR : PERSON_COLORS[key % PERSON_COLORS.length];
      this.peopleByName.set(name, { key, name, color, turns: [], tracks: [], editedIntervals: [] });
    }
    return this.peopleByName.get(name);
  }

  /** Returns [person, track] for `correction`. Either may be undefined. */
  #findSubject(correction) {
    if (correction.track === undefined) return [this.peopleByName.get(correction.person)];
    for (const person of this.peopleByName.values()) {
      const track = person.tracks.find(({ id }) => id === correction.track);
      if (track) return [person, track];
    }
    return [];
  }

  #assignInterval({ start, end, person: personName, to: targetName }, person) {
    const interval = { start, end };
    const target = targetName === undefined ? undefined : this.#getOrCreatePerson(targetName);
    const identicalTurn = target?.turns.find((turn) => turn.start === start && turn.end === end);
    const isFromEverybody = personName === undefined;
    for (const speaker of isFromEverybody ? this.peopleByName.values() : [person ?? target]) {
      if (speaker.turns.length) extractTurns(speaker, interval);
    }
    (isFromEverybody ? this.#editedIntervals : (person ?? target).editedIntervals).push(interval);
    this.#reassignLines(interval, person, target);
    if (!target) return;
    extractTurns(target, interval);
    target.editedIntervals.push(interval);
    const visibleSeconds = target.tracks.reduce((sum, track) => sum + measureOverlap(track, interval), 0);
    const isVisible = identicalTurn?.isVisible ?? visibleSeconds >= getDuration(interval) / 2;
    insertTurns(target, [{ ...interval, isVisible, isReviewed: true }]);
  }

  #splitTrack(person, track, time) {
    const frameIndex = findIndexAt(frameTimes, time);
    const head = createTrack(track.id, track.source, track.startFrame, frameIndex);
    const tail = createTrack(this.nextTrackId++, track.source, frameIndex, track.stopFrame);
    person.tracks.splice(person.tracks.indexOf(track), 1, head, tail);
  }

  /** Moves `track` with the turns in which it speaks. Without `targetName`, drops it. */
  #moveTrack(person, track, targetName) {
    if (person.tracks.length === 1) return this.#renamePerson(person, targetName);
    const isDrop = targetName === undefined;
    const target = this.#getOrCreatePerson(targetName ?? pageData.offscreenName);
    person.tracks.splice(person.tracks.indexOf(track), 1);
    if (!isDrop) target.tracks.push(track);
    const turns = extractTurns(person, track, (turn) => isMostlySpeaking(track, turn));
    insertTurns(target, turns.map((turn) => ({ ...turn, isVisible: turn.isVisible && !isDrop })));
    for (const turn of turns) this.#reassignLines(turn, person, target);
  }

  /** Renames `person`, or merges them if `targetName` is in use. Without `targetName`, drops them. */
  #renamePerson(person, targetName) {
    const isDrop = targetName === undefined;
    this.peopleByName.delete(person.name);
    const existing = this.peopleByName.get(targetName);
    if (!isDrop && !existing?.turns.length && !existing?.tracks.length) {
      this.peopleByName.set(targetName, Object.assign(person, { name: targetName }));
      return;
    }
    const target = this.#getOrCreatePerson(targetName ?? pageData.offscreenName);
    if (!isDrop) target.tracks = target.tracks.concat(person.tracks);
    target.editedIntervals = target.editedIntervals.concat(person.editedIntervals);
    insertTurns(target, person.turns.map((turn) => ({ ...turn, isVisible: turn.isVisible && !isDrop })));
    this.lineSpeakers = this.lineSpeakers.map((speaker) => (speaker === person ? target : speaker));
  }

  /** Gives `target` the transcript lines of `person` (undefined: everybody) that lie mostly in `interval`. */
  #reassignLines(interval, person, target) {
    pageData.transcript.forEach((line, index) => {
      const isMostlyInside = measureOverlap(line, interval) > getDuration(line) / 2;
      const speaker = this.lineSpeakers[index];
      if (isMostlyInside && (!person || !speaker || speaker === person)) this.lineSpeakers[index] = target;
    });
  }
}

/** Removes and returns the parts of the turns of `person` that lie in `interval` and satisfy `shouldExtract`. */
function extractTurns(person, interval, shouldExtract = () => true) {
  const firstIndex = Math.max(findIndexAt(person.turns, interval.start, getStart), 0);
  const candidates = person.turns.slice(firstIndex, findIndexAt(person.turns, interval.end, getStart) + 1);
  const extracted = [];
  const retained = candidates.flatMap((turn) => {
    const overlap = { ...turn, start: Math.max(turn.start, interval.start), end: Math.min(turn.end, interval.end) };
    if (getDuration(overlap) <= 0 || !shouldExtract(overlap)) return [turn];
    extracted.push(overlap);
    return [{ ...turn, end: overlap.start }, { ...turn, start: overlap.end }].filter((part) => getDuration(part) > 0);
  });
  person.turns.splice(firstIndex, candidates.length, ...retained);
  return extracted;
}

/** Merges `turns` into those of `person`. A merged turn is reviewed only if all its parts are. */
function insertTurns(person, turns) {
  const merged = [];
  for (const turn of person.turns.concat(turns).sort(compareStarts)) {
    const previous = merged.at(-1);
    const isContinuation = turn.start === previous?.end && turn.isVisible === previous.isVisible;
    if (turn.start < previous?.end || isContinuation) {
      merged[merged.length - 1] = {
        ...(previous.isReviewed ? turn : previous),
        start: previous.start,
        end: Math.max(previous.end, turn.end),
        isVisible: previous.isVisible || turn.isVisible,
      };
    } else merged.push(turn);
  }
  person.turns = merged;
}

/** Returns whether `track` is speaking in more than half of its frames within `interval`. */
function isMostlySpeaking(track, interval) {
  const startFrame = Math.max(findIndexAt(frameTimes, interval.start), track.startFrame);
  let [frameIndex, speakingCount] = [startFrame, 0];
  for (; frameIndex < track.stopFrame && frameTimes[frameIndex] < interval.end; frameIndex++) {
    speakingCount += getFace(track, frameIndex).isSpeaking;
  }
  return 2 * speakingCount > frameIndex - startFrame;
}
