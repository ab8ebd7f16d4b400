// Parts that the rows of several panels share.

import { element, setText } from "../dom.js";

/** Each cell also gets its column's heading, which a narrow screen shows in place of the table's head. */
export function tableRow(body, cells) {
  const headings = body.parentElement.tHead.rows[0].cells;
  for (const [column, cell] of cells.entries()) cell.dataset.label = headings[column].textContent;
  return element("tr", ...cells);
}

/** Who asked. The key has a style of its own, since a client can put any name into `user`. */
export function callerLabel() {
  const [key, user] = [element("span.key"), element("span")];
  return {
    node: element("span.name", key, user),
    show(request) {
      setText(key, request?.key ?? "");
      setText(user, request ? request.user || request.id : "");
    },
  };
}

/**
 * Names exactly one request. Clients choose their ids, so several can have the same one, and not every id can stand in
 * a path. The job is the server's own number, which starts again when the server does.
 */
export const requestQuery = ({ id, job, arrived }) => new URLSearchParams({ id, job, arrived });
