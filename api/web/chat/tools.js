// The one tool that the page can offer, so that people can see whether their model calls tools.

export const CLOCK = {
  type: "function",
  function: {
    name: "get_time",
    description: "Get the user's local date and time.",
    parameters: { type: "object", properties: {} },
  },
};

export function resultOf({ name }) {
  return name === CLOCK.function.name ? new Date().toString() : `There is no tool named ${name}.`;
}
