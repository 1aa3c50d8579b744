// The review page. User text is inserted only as text nodes. Times are relative to the start of the source file.
const $ = id => document.getElementById(id);
const {clips, leftOut, mutesAllPauses} = JSON.parse($("data").textContent);
const token = new URLSearchParams(location.search).get("token");
const clipsByCard = new Map(), renderedClips = new Set();
let currentClip = null, side = "end";

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// ---- Rendering ----

const getTimeFraction = (clip, time) => (time - clip.offset) / clip.seconds;
const isMoved = clip => Boolean(clip.original) && (clip.start !== clip.original[0] || clip.end !== clip.original[1]);
const isMuted = clip => (clip.muted || mutesAllPauses) && clip.laughter.length > 0;
const canMute = clip => live && !mutesAllPauses && (clip.muted || clip.laughter.length > 0);
const formatSpan = (start, end) => `${start.toFixed(2)} to ${end.toFixed(2)} s`;
const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

function positionElement(element, clip, start, end) {
  element.style.left = 100 * getTimeFraction(clip, start) + "%";
  if (end !== undefined) element.style.width = 100 * (end - start) / clip.seconds + "%";
  return element;
}

function drawHead(clip) {
  const createBadge = (text, colour) => createElement("span", {className: "badge " + colour}, text);
  const confidence = clip.confidence === null ? "" : ", confidence " + clip.confidence.toFixed(2);
  const original = isMoved(clip) ? ` (originally ${formatSpan(...clip.original)})` : "";
  const isExcluded = clip.status === "excluded";
  clip.card.className = `card clip ${clip.status}${clip === currentClip ? " current" : ""}`;
  clip.head.replaceChildren(
    createElement("h3", {}, clip.name, " ",
      !isExcluded && createBadge(clip.status, clip.status === "ok" ? "good" : "doubt"), " ",
      clip.edited && createBadge(clip.edited + " by a person", isExcluded ? "bad" : "good"), " ",
      isMuted(clip) && clip.edited !== "muted" && createBadge("laughter muted", "good"), " ",
      clip.transcribed && createBadge("model-transcribed", "doubt"), " ",
      createElement("span", {className: "faint"},
        `${formatSpan(clip.start, clip.end)} of ${clip.file}${original}${confidence}`)),
    createElement("p", {className: "doubt", hidden: !clip.reason || isExcluded}, clip.reason),
    createElement("p", {}, clip.text));
}

function drawEdges(clip) {
  const [before, after] = clip.card.querySelectorAll(".removed");
  if (!before) return;
  positionElement(before, clip, clip.offset, clip.start);
  positionElement(after, clip, clip.end, clip.offset + clip.seconds);
  positionElement(clip.card.querySelector(".kept"), clip, clip.start, clip.end);
  clip.card.querySelectorAll(".original").forEach((marker, index) => {
    positionElement(marker, clip, clip.original[index]).hidden = clip.original[index] === [clip.start, clip.end][index];
  });
  for (const handle of clip.card.querySelectorAll(".edge")) {
    positionElement(handle, clip, clip[handle.dataset.side]).classList.toggle("chosen", handle.dataset.side === side);
  }
}

function createAxis(clip, width) {
  const step = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 60].find(step => step / clip.seconds * width >= 56) ?? 120;
  const element = createElement("div", {className: "axis"});
  for (let k = Math.ceil(clip.offset / step); k * step <= clip.offset + clip.seconds; k++) {
    element.append(positionElement(createElement("i"), clip, k * step));
    const label = positionElement(createElement("span", {}, +(k * step).toFixed(1) + " s"), clip, k * step);
    const x = getTimeFraction(clip, k * step) * width;
    if (x < 20 || x > width - 20) label.style.transform = x < 20 ? "none" : "translateX(-100%)";
    element.append(label);
  }
  return element;
}

const textMeasurer = Object.assign(createElement("canvas").getContext("2d"), {font: "12px system-ui, sans-serif"});

// Each label goes in the first of eight rows where it overlaps no other. If there is none, only its mark is drawn.
function createWordLabels(clip, width) {
  const element = createElement("div", {className: "words"}), rowEnds = [];
  for (const [text, start, end] of clip.words.filter(word => word[2] > word[1])) {
    const labelWidth = textMeasurer.measureText(text).width + 5, startX = getTimeFraction(clip, start) * width;
    const left = clamp(startX, 0, Math.max(0, width - labelWidth));
    const row = [0, 1, 2, 3, 4, 5, 6, 7].find(row => (rowEnds[row] ?? 0) <= left + 0.5);
    const mark = positionElement(createElement("i", {title: text}), clip, start, end);
    mark.style.top = 20 * (row ?? 0) + "px";
    element.prepend(mark);
    if (row === undefined) continue;
    rowEnds[row] = Math.max(left + labelWidth, getTimeFraction(clip, end) * width);
    element.append(createElement("b", {style: `left:${left}px;top:${20 * row}px`}, text));
  }
  element.style.height = 20 * rowEnds.length + "px";
  return element;
}

// Only the selected clip's controls are tab stops, so Shift+Tab from a card reaches the previous card.
const getControlTabIndex = clip => clip === currentClip ? 0 : -1;

function createPlayer(clip, name, [url, isVideo], timeOffset) {
  const figure = createElement("figure", {className: isVideo ? "video" : "audio"}, createElement("figcaption", {}, name));
  const media = createElement(figure.className, {
    controls: true, preload: "metadata", tabIndex: getControlTabIndex(clip), ariaLabel: `${name} the cut`,
  });
  media.src = url + (name === "Before" && clip.offset ? `#t=${clip.offset},${clip.offset + clip.seconds}` : "");
  Object.assign(media.dataset, {name, timeOffset});
  media.onerror = () => {
    if (live) checkServer();
    const isFirstAttempt = name === "Before" && !url.startsWith("/media/sound");
    if (live && isFirstAttempt) return figure.replaceWith(createPlayer(clip, name, [getAudioUrl(clip), false], clip.offset));
    const advice = live ? "" : " If it exists, benchtool review plays it.";
    media.replaceWith(createElement("p", {className: "faint"}, "This file cannot be played here." + advice));
  };
  figure.append(media);
  return figure;
}

function createButtons(clip) {
  function createButton(name, label, onClick) {
    // A keyboard activation has `detail` 0, and leaves the focus on the button.
    const onclick = event => { if (event.detail) selectClip(clip); onClick(event); };
    const button = createElement("button", {tabIndex: getControlTabIndex(clip), onclick}, label);
    button.dataset.name = name;
    return button;
  }
  // An edit button does not scroll to the next clip, and ignores the second click of a double-click.
  const createEditButton = (name, label, edit = () => saveEdit(name, clip)) => createButton(name, label, event => event.detail > 1 || edit(clip));
  return createElement("div", {className: "buttons"},
    createButton("cut", "▶ Hear the cut", () => playCut(clip)),
    createButton("start", "▶ First second", () => playEdge(clip, "start")),
    createButton("end", "▶ Last second", () => playEdge(clip, "end")),
    ...live ? [
      createButton("earlier", "← 20 ms", () => shiftEdge(clip, -0.02)), createButton("later", "20 ms →", () => shiftEdge(clip, 0.02)),
      createEditButton("accept", "Accept"), createEditButton("exclude", "Exclude"),
      canMute(clip) && createEditButton("mute", clip.muted ? "Unmute laughter" : "Mute laughter", toggleMute),
      isMoved(clip) && createEditButton("restore", "Restore original", restoreBoundaries),
      clip.edited && createEditButton("undo", "Undo"),
    ] : []);
}

function clearBody(clip) {
  for (const media of clip.body.querySelectorAll("audio, video")) {
    media.onerror = null;
    media.removeAttribute("src");
    media.load();
  }
  clip.body.replaceChildren();
}

function drawBody(clip) {
  const width = Math.min(clip.body.clientWidth, clip.seconds * 400);
  const spectrogram = createElement("div", {className: "sound"},
    createElement("img", {src: clip.picture, alt: "Spectrogram of the source clip", draggable: false}),
    createElement("i", {className: "removed"}), createElement("i", {className: "removed"}),
    ...clip.laughter.map(span => positionElement(createElement("i", {className: isMuted(clip) ? "laugh muted" : "laugh"}), clip, ...span)),
    ...(clip.original ?? []).map(() => createElement("i", {className: "original"})),
    createElement("i", {className: "kept"}));
  const getEventTime = event => clip.offset + (event.clientX - spectrogram.getBoundingClientRect().left) / width * clip.seconds;
  spectrogram.onmousemove = event => { spectrogram.title = getEventTime(event).toFixed(2) + " s"; };
  spectrogram.onclick = event => playSource(clip, getEventTime(event));
  for (const name of live ? ["start", "end"] : []) spectrogram.append(createEdgeHandle(clip, name, getEventTime));
  const focusedName = clip.body.contains(document.activeElement) && document.activeElement.dataset.name;
  clearBody(clip);
  clip.body.style.height = "";
  clip.body.append(
    createElement("div", {style: `width:${width}px`}, spectrogram, createAxis(clip, width), createWordLabels(clip, width)), createButtons(clip),
    createElement("div", {className: "players"},
      createPlayer(clip, "Before", clip.before, 0),
      clip.after && createPlayer(clip, "After", [addRevision(clip, clip.after[0]), clip.after[1]], clip.start)));
  drawEdges(clip);
  if (focusedName) (clip.body.querySelector(`[data-name=${focusedName}]`) ?? clip.card).focus({preventScroll: true});
}

// Browsers limit the number of media elements, so a clip's body is rendered only while it is near the viewport.
const viewportObserver = new IntersectionObserver(entries => entries.forEach(({target, isIntersecting}) => {
  const clip = clipsByCard.get(target);
  if (isIntersecting && !renderedClips.has(clip)) {
    renderedClips.add(clip);
    drawBody(clip);
  } else if (!isIntersecting && renderedClips.delete(clip)) {
    if (clip.body.offsetHeight) clip.body.style.height = clip.body.offsetHeight + "px";
    clearBody(clip);
  }
}), {rootMargin: "300px"});

function drawSummary() {
  const formatCount = predicate => clips.filter(predicate).length.toLocaleString("en");
  const editedCount = formatCount(clip => clip.edited);
  $("answer").textContent = `${formatCount(clip => clip.status === "review")} of ${formatCount(() => true)} cuts are marked for `
    + `review, and come first.${editedCount === "0" ? "" : ` A person has decided on ${editedCount}.`}`;
}

// ---- Playback ----

const cursor = createElement("i", {className: "now"});
const getAudioUrl = clip => clip.before[0].replace("/before?", "/sound?");
// An edit changes the cleaned file, which the browser must not take from its media cache.
const addRevision = (clip, url) => live ? `${url}&revision=${clip.revision}` : url;
let audioContext, decodedAudio = {}, activePlayback = null;

function stopPlayback() {
  activePlayback?.stop();
  activePlayback = null;
}

function trackPlayback(clip, getTime, stopSource, endTime = Infinity) {
  stopPlayback();
  const playback = activePlayback = {stop: () => { stopSource(); cursor.remove(); }};
  clip.card.querySelector(".sound")?.append(cursor);
  (function drawFrame() {
    if (activePlayback !== playback) return;
    if (getTime() >= endTime) return stopPlayback();
    positionElement(cursor, clip, getTime());
    requestAnimationFrame(drawFrame);
  })();
}

// Web Audio stops at the exact sample, unlike a media element. The file at `url` starts at the time `timeOffset`.
async function playDecodedAudio(clip, url, timeOffset, from, to) {
  audioContext ??= new AudioContext();
  if (decodedAudio.url !== url) {
    decodedAudio = {url, buffer: fetch(url).then(response => response.arrayBuffer()).then(bytes => audioContext.decodeAudioData(bytes))};
  }
  const buffer = await decodedAudio.buffer.catch(() => {
    decodedAudio = {};
    // An edit is saved and played at once. If both fail, the lost edit is what must be shown.
    if (!$("saved").textContent.startsWith("Not saved")) showStatus("The clip cannot be played.", true);
    checkServer();
  });
  if (!buffer) return;
  const source = new AudioBufferSourceNode(audioContext, {buffer}), contextStartTime = audioContext.currentTime;
  source.connect(audioContext.destination);
  source.start(0, Math.max(0, from - timeOffset), to - from);
  trackPlayback(clip, () => from + audioContext.currentTime - contextStartTime, () => source.stop(), to);
}

function playInPlayer(clip, name, from) {
  const media = clip.card.querySelector(`[data-name=${name}]`);
  if (!media) return;
  media.currentTime = from - media.dataset.timeOffset;
  media.play().catch(() => {});
}

function playSource(clip, from, to = clip.offset + clip.seconds) {
  return live ? playDecodedAudio(clip, getAudioUrl(clip), clip.offset, from, to) : playInPlayer(clip, "Before", from);
}

const getCutSpan = clip => [clip.start, clip.end];
const getEdgeSpan = clip => side === "start" ? [clip.start, Math.min(clip.end, clip.start + 1)] : [Math.max(clip.start, clip.end - 1), clip.end];

// Play the cleaned file, once the clip's edits are saved. An excluded clip has none, so its source is played.
async function playCut(clip, getSpan = getCutSpan) {
  if (!live) return playInPlayer(clip, "After", getSpan(clip)[0]);
  saveMove();
  if (clip.pendingEdits.size || clip === savingClip) await requestQueue;
  if (clip !== currentClip) return;
  if (!clip.after) return playSource(clip, ...getSpan(clip));
  playDecodedAudio(clip, addRevision(clip, clip.after[0].replace("/after?", "/cleaned?")), clip.start, ...getSpan(clip));
}

function playEdge(clip, name) {
  side = name;
  drawEdges(clip);
  playCut(clip, getEdgeSpan);
}

document.addEventListener("play", ({target: media}) => {
  if (activePlayback?.media === media) return;
  const clip = clipsByCard.get(media.closest(".clip"));
  setCurrentClip(clip);
  trackPlayback(clip, () => +media.dataset.timeOffset + media.currentTime, () => media.pause());
  activePlayback.media = media;
}, true);
document.addEventListener("pause", ({target}) => activePlayback?.media === target && stopPlayback(), true);

// ---- Editing ----

let requestQueue = Promise.resolve(), pendingRequestCount = 0, pendingMove = null, savingClip = null;

function showStatus(text, isError) {
  Object.assign($("saved"), {textContent: text, className: isError ? "bad" : "good"});
}

// The token is new at each start, so a restarted server answers 403 on the same port, and nothing on another.
const SERVER_RESTARTED = "The server has restarted. Open the new address that benchtool review printed.";
const SERVER_STOPPED = "The server has stopped, or has restarted at another address. Open the address that benchtool review prints.";

async function checkServer() {
  const message = await fetch(`/status?token=${token}`).then(response => response.ok ? "" : SERVER_RESTARTED, () => SERVER_STOPPED);
  const text = message && message + " Your saved decisions are kept.";
  if ($("server").textContent !== text) $("server").textContent = text;
}

function redrawClip(clip) {
  drawHead(clip);
  if (renderedClips.has(clip)) drawBody(clip);
  drawSummary();
}

const findClip = values => clips.find(clip => clip.id === values?.id && clip.part === values.part);

// Requests go to the server one at a time, in order. `sendRequest` throws if nothing was saved.
function enqueueRequest(sendRequest) {
  saveMove();
  pendingRequestCount++;
  showStatus("Saving…");
  requestQueue = requestQueue.then(async () => {
    try {
      await sendRequest();
      if (pendingRequestCount === 1 && !$("saved").matches(".bad")) showStatus("Saved");
    } catch (error) {
      showStatus(error.message, true);
      checkServer();
    } finally {
      pendingRequestCount--;
    }
  });
}

async function fetchClipValues(path, options) {
  const response = await fetch(`${path}?token=${token}`, options).catch(() => { throw new Error("The server does not answer."); });
  if (response.status === 403) throw new Error("The server has restarted.");
  if (response.ok || response.status === 412) return {values: await response.json(), isConflict: !response.ok};
  throw new Error(response.status === 409 ? await response.text() : response.statusText);
}

// The request includes this tab's revision of the clip, so the server rejects it if the clip was changed elsewhere.
async function sendEdit(action, clip, fields) {
  savingClip = clip;
  try {
    const body = JSON.stringify({id: clip.id, part: clip.part, revision: clip.stored.revision, ...fields});
    const {values, isConflict} = await fetchClipValues(`/edit/${action}`,
      {method: "POST", headers: {"Content-Type": "application/json"}, body, keepalive: true});
    if (!values) return location.reload();
    clip.stored = values;
    if (isConflict) throw new Error("It was changed in another tab or by a command. It now shows that change.");
  } catch (error) {
    // Pending edits depend on the failed edit, so they are discarded too.
    clip.pendingEdits.clear();
    if (pendingMove?.clip === clip) {
      clearTimeout(pendingMove.timer);
      pendingMove = null;
    }
    redrawClip(Object.assign(clip, clip.stored));
    throw new Error(`Not saved (${clip.name}). ${error.message}`);
  } finally {
    savingClip = null;
  }
  if (!clip.pendingEdits.size && pendingMove?.clip !== clip) redrawClip(Object.assign(clip, clip.stored));
}

function saveEdit(action, clip) {
  const fields = {start: clip.start, end: clip.end, muted: clip.muted};
  enqueueRequest(() => clip.pendingEdits.delete(fields) && sendEdit(action, clip, fields));
  clip.pendingEdits.add(fields);
}

function toggleMute(clip) {
  if (!canMute(clip)) return showStatus(mutesAllPauses ? "Every pause is muted already." : `${clip.name} has no laughter in a pause.`, true);
  clip.muted = !clip.muted;
  saveEdit("mute", clip);
}

function restoreBoundaries(clip) {
  if (!isMoved(clip)) return;
  saveMove();
  [clip.start, clip.end] = clip.original;
  saveEdit("move", clip);
}

function undoLastEdit() {
  enqueueRequest(async () => {
    const {values} = await fetchClipValues("/last-edit");
    if (!values) throw new Error("There is nothing to undo.");
    const clip = findClip(values);
    if (!clip) return location.reload();
    if (clip.card.hidden) throw new Error(`Not undone: the last decision is on ${clip.name}, which the search or a filter hides.`);
    selectClip(clip, true);
    await sendEdit("undo", clip);
  });
}

function saveMove() {
  if (!pendingMove) return;
  const {clip, timer} = pendingMove;
  clearTimeout(timer);
  pendingMove = null;
  saveEdit("move", clip);
}

function setEdge(clip, time) {
  if (pendingMove?.clip !== clip) saveMove();
  const bounds = side === "start" ? [clip.offset, clip.end - 0.05] : [clip.start + 0.05, clip.offset + clip.seconds];
  clip[side] = +clamp(time, ...bounds).toFixed(3);
  clearTimeout(pendingMove?.timer);
  pendingMove = {clip};
  drawHead(clip);
  drawEdges(clip);
}

// The new edge is previewed from the source, without waiting for the clip to be cut again.
function finishMove(clip) {
  saveMove();
  playSource(clip, ...getEdgeSpan(clip));
}

// Key presses less than 250 ms apart are saved as one edit.
function shiftEdge(clip, seconds) {
  setEdge(clip, clip[side] + seconds);
  showStatus("Saving…");
  pendingMove.timer = setTimeout(finishMove, 250, clip);
}

// A dragged edge snaps to the original boundary within this distance.
const SNAP_PIXELS = 4;

function createEdgeHandle(clip, name, getEventTime) {
  const element = createElement("i", {className: "edge", title: "Drag the " + name, onclick: event => event.stopPropagation()});
  element.dataset.side = name;
  element.onpointerdown = downEvent => {
    selectClip(clip);
    side = name;
    const dragOffset = clip[name] - getEventTime(downEvent);
    element.setPointerCapture(downEvent.pointerId);
    const originalTime = clip.original?.[name === "start" ? 0 : 1];
    const snapDistance = getEventTime({clientX: SNAP_PIXELS}) - getEventTime({clientX: 0});
    element.onpointermove = event => {
      const time = getEventTime(event) + dragOffset;
      if (pendingMove?.clip !== clip && event.clientX === downEvent.clientX) return;
      setEdge(clip, Math.abs(time - originalTime) <= snapDistance ? originalTime : time);
    };
    element.onlostpointercapture = () => { element.onpointermove = null; finishMove(clip); };
  };
  return element;
}

function saveAndAdvance(clip, action) {
  saveEdit(action, clip);
  selectAdjacentClip(1);
}

// ---- Search and navigation ----

function setCurrentClip(clip) {
  if (clip === currentClip) return;
  const changedClips = [currentClip, clip].filter(Boolean);
  [currentClip, side] = [clip, "end"];
  for (const changed of changedClips) {
    changed.card.classList.toggle("current", changed === clip);
    for (const control of changed.body.querySelectorAll("[data-name]")) control.tabIndex = getControlTabIndex(changed);
    drawEdges(changed);
  }
}

function selectClip(clip, shouldScroll) {
  setCurrentClip(clip);
  clip.card.focus({preventScroll: true});
  if (shouldScroll) clip.card.scrollIntoView();
}

// Whether at least 100 px of the clip's card lie between the search bar and the bottom of the window.
function isOnScreen(clip) {
  const {top, bottom} = clip.card.getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, $("bar").getBoundingClientRect().bottom) >= 100;
}

function selectClipOnScreen() {
  const visibleClips = clips.filter(clip => !clip.card.hidden), clip = visibleClips.find(isOnScreen) ?? visibleClips[0];
  if (!clip) return;
  selectClip(clip, true);
  if (live) showStatus(`Selected ${clip.name}. Press the key again.`);
}

function selectAdjacentClip(step) {
  const visibleClips = clips.filter(clip => !clip.card.hidden), next = visibleClips[visibleClips.indexOf(currentClip) + step];
  stopPlayback();
  if (next) selectClip(next, true);
}

// A query that is a whole id or file name matches only that, and not the longer ids that contain it.
function buildMatcher(query) {
  const keys = [...clips.flatMap(clip => [clip.id, clip.file]), ...leftOut.flatMap(row => row.slice(0, 2))];
  for (const normalize of query ? [text => text, text => text.toLowerCase()] : []) {
    const isExact = key => normalize(key) === normalize(query);
    if (keys.some(isExact)) return ([id, file]) => isExact(id) || isExact(file);
  }
  return texts => texts.join(" ").toLowerCase().includes(query.toLowerCase());
}

// Of an item's two clips, the utterance comes first.
function selectFirstMatch(event) {
  event.preventDefault();
  const visibleClips = clips.filter(clip => !clip.card.hidden), query = $("search").value.trim().toLowerCase();
  const clip = visibleClips.find(clip => clip.name.toLowerCase() === query) ?? visibleClips[0];
  if (clip) selectClip(clip, true);
}

function applyFilters() {
  const query = $("search").value.trim(), matches = buildMatcher(query);
  for (const clip of clips) {
    clip.card.hidden = !matches([clip.id, clip.file, clip.name, clip.text, clip.reason])
      || ($("doubtful").checked && clip.status !== "review")
      || ($("laughing").checked && !clip.laughter.length) || ($("edited").checked && !clip.edited);
  }
  $("count").value = `${clips.filter(clip => !clip.card.hidden).length} of ${clips.length}`;
  if (currentClip?.card.hidden) setCurrentClip(null);

  const leftOutMatches = leftOut.filter(matches), groups = new Map();
  for (const [name, , status, reason] of leftOutMatches) {
    const heading = `${status}: ${reason}`;
    (groups.get(heading) ?? groups.set(heading, []).get(heading)).push(name);
  }
  Object.assign($("left-out"), {hidden: !leftOutMatches.length, open: Boolean(query)});
  const failedCount = leftOutMatches.filter(row => row[2] === "failed").length;
  $("left-out").firstChild.textContent = `${leftOutMatches.length.toLocaleString("en")} left out, of which ${failedCount} failed`;
  $("left-out").lastChild.replaceChildren(...[...groups].sort().map(([heading, names]) =>
    createElement("tr", {}, createElement("th", {}, heading), createElement("td", {className: "faint"}, names.join(", ")))));
}

const KEY_HANDLERS = {
  " ": clip => activePlayback ? stopPlayback() : playCut(clip),
  s: clip => playEdge(clip, "start"), e: clip => playEdge(clip, "end"), o: clip => playSource(clip, clip.offset),
  ...live && {
    arrowleft: (clip, event) => shiftEdge(clip, event.shiftKey ? -0.1 : -0.02),
    arrowright: (clip, event) => shiftEdge(clip, event.shiftKey ? 0.1 : 0.02),
    a: clip => saveAndAdvance(clip, "accept"), x: clip => saveAndAdvance(clip, "exclude"),
    m: toggleMute, r: restoreBoundaries, u: clip => saveEdit("undo", clip),
  },
};

// A player that was reached with Tab keeps Space and the arrows. After a click, they act on the player's clip.
let isTabNavigation = false;
addEventListener("pointerdown", () => { isTabNavigation = false; }, true);

// In the capture phase, so that a focused player does not take the key.
document.addEventListener("keydown", event => {
  const key = event.key.toLowerCase(), {target} = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("#search")) return;
  if (key === "tab") isTabNavigation = true;
  if (key === " " && target.matches("input, summary, button")) return;
  if (isTabNavigation && target.matches("audio, video") && (key === " " || key.startsWith("arrow"))) return;
  if (event.repeat && "axumr".includes(key)) return;
  if (key === "/") $("search").focus();
  else if (key === "j" || key === "k") selectAdjacentClip(key === "j" || !currentClip ? 1 : -1);
  else if (live && key === "u" && !event.shiftKey) undoLastEdit();
  else if (!Object.hasOwn(KEY_HANDLERS, key)) return;
  else if (currentClip && isOnScreen(currentClip)) KEY_HANDLERS[key](currentClip, event);
  else if (!event.repeat) selectClipOnScreen();
  event.preventDefault();
}, true);

for (const clip of clips) {
  Object.assign(clip, {stored: {...clip}, pendingEdits: new Set(), head: createElement("div"), body: createElement("div", {className: "body"})});
  clip.card = createElement("article", {tabIndex: 0, ariaLabel: clip.name}, clip.head, clip.body);
  for (const type of ["focusin", "pointerdown"]) clip.card.addEventListener(type, () => setCurrentClip(clip), true);
  clip.card.dataset.id = clip.id;
  clipsByCard.set(clip.card, clip);
  drawHead(clip);
  $("clips").append(clip.card);
  viewportObserver.observe(clip.card);
}
let pageWidth = innerWidth;
addEventListener("resize", () => { if (pageWidth !== innerWidth) renderedClips.forEach(drawBody); pageWidth = innerWidth; });
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", $("bar").offsetHeight + "px")).observe($("bar"));
$("bar").oninput = applyFilters;
$("bar").onsubmit = selectFirstMatch;
$("search").onkeydown = event => { if (event.key === "Enter") selectFirstMatch(event); };
// After Back, the browser fills in the form again only once the page has loaded.
addEventListener("pageshow", () => setTimeout(applyFilters));
addEventListener("beforeunload", event => { saveMove(); if (pendingRequestCount > 1) event.preventDefault(); });
if (live) {
  addEventListener("focus", checkServer);
  setInterval(() => document.hidden || checkServer(), 5000);
}
drawSummary();
applyFilters();
if (live && clips.length) selectClip(clips[0]);
