package agentsandbox

// OpenWithAccountDir is the driver's Open, with a pod's service account in another directory.
var OpenWithAccountDir = open
