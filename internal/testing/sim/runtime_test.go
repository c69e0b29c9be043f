package sim

// exactRuntime is true in a binary built with exactEdits.
const exactRuntime = false
