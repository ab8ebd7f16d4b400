// What a request can spend its time on, by the server's names for it.

const CAUSES = {
  reading: "Receiving the request",
  model: "Waiting for the model to load",
  worker: "Waiting for a worker",
  preparing: "Preparing the prompt",
  restart: "Waiting for the engine to restart",
  slot: "Waiting for a slot",
  starting: "Setting up the sampler",
  cells: "Waiting for room in the pool",
  prefix: "Waiting for a shared prefix",
  cache: "Loading from the cache",
  encoder: "Encoding a picture or audio",
  prefill: "Reading the prompt",
  decode: "Generating",
  grammar: "Waiting for the grammar",
  other_requests: "Taking turns with other requests",
  set_aside: "Set aside for other requests",
  replying: "Finishing the reply",
  reader: "Waiting for the client to read",
};

export const describeCause = (name) => CAUSES[name] ?? name;
