// The shown branch of a conversation. Its end stays in view while it grows, unless the reader has scrolled away.

import { byId, showList } from "../dom.js";
import { branch, childrenByParent, unfinishedReply } from "./conversation.js";
import { buildQuestion } from "./question.js";
import { buildReply } from "./reply.js";

const NEAR_THE_END = 24;

const scroller = byId("scroller");
let following = true;
let lastTop = 0;
let actions;

/** `given` has what the messages' buttons do: `edit`, `askAgain`, `goOn` and `showVersion`. */
export function startTranscript(given) {
  actions = given;
  scroller.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    // Text that has arrived since the last scroll also moves the end away, so only a move upwards is the reader's.
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) setFollowing(true);
    else if (scrollTop < lastTop) setFollowing(false);
    lastTop = scrollTop;
  });
  const growth = new ResizeObserver(() => following && goToEnd());
  growth.observe(byId("transcript"));
  growth.observe(scroller);
  byId("to-end").addEventListener("click", goToEnd);
  // What the reader unfolds or edits must stay where it is.
  byId("transcript").addEventListener("click", ({ target }) => {
    if (target.closest("summary") && byId("transcript").ariaBusy !== "true") following = false;
  });
}

export function goToEnd() {
  setFollowing(true);
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

function setFollowing(value) {
  following = value;
  byId("to-end").hidden = value;
}

export function showTranscript(conversation) {
  const children = childrenByParent(conversation);
  const busy = Boolean(unfinishedReply(conversation));
  const items = branch(conversation).map((message) => ({
    conversation,
    message,
    versions: children.get(message.parent),
    isLast: message.id === conversation.leaf,
    busy,
  }));
  byId("welcome").hidden = items.length > 0;
  byId("transcript").ariaBusy = busy;
  // By the parent, so that the buttons which switch between a message's versions stay, and keep the focus.
  const keyOf = ({ message }) => `${conversation.id} ${message.parent} ${message.role}`;
  showList(byId("transcript"), items, keyOf, build);
}

function build({ message }) {
  return message.role === "user" ? buildQuestion(actions) : buildReply(actions);
}
