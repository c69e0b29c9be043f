package ibp

// IgnoresCaseTag is empty, on ApiVersions. In the request, it asks whether a disk of the
// broker ignores letter case. In the response, it says that one does.
const IgnoresCaseTag = 10050
