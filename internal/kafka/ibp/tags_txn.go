package ibp

// TransactionTag is an int64, on a marker of a WriteTxnMarkers request. Within one
// coordinator epoch it is greater for each later transaction of a producer, so that the
// leader can ignore a delayed copy of a marker.
const TransactionTag = 10040
