// The states of jobs and work, in groups.

export const QUEUED = ["pending", "held"];
export const STARTED = ["running", "finishing", "suspended"];
export const ENDED = ["completed", "failed", "timeout", "cancelled", "gone", "refused"];

export const refOf = (job) => `${job.cluster}:${job.id}`;
/** A folded row has the array's own id. */
export const isFolded = (job) => Boolean(job.array_tasks) && job.id === job.parent;
