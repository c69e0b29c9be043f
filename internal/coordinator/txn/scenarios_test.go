package txn

import "testing"

func TestCommitThenAbort(t *testing.T) {
	runScenario(t, `
init a                                  -> 100/0
add a 100/0 orders-0 orders-1 orders-0  -> ok ok
add a 100/0 orders-2                    -> ok
offsets a 100/0 group=g                 -> ok
log                                     -> a Empty 100/0; a Ongoing 100/0; a Ongoing 100/0; a Ongoing 100/0
add a 100/0 orders-1                    -> ok
log                                     -> nothing
describe a                              -> Ongoing 100/0 [__consumer_offsets-3 orders-0 orders-1 orders-2]
commit a 100/0                          -> ok
sent                                    -> 1: commit 100/0 @0 [orders-0 orders-2]; 2: commit 100/0 @0 [__consumer_offsets-3 orders-1]
log                                     -> a PrepareCommit 100/0; a CompleteCommit 100/0
describe a                              -> CompleteCommit 100/0 []

add a 100/0 orders-3                    -> ok
abort a 100/0                           -> ok
sent                                    -> 2: abort 100/0 @0 [orders-3]
log                                     -> a Ongoing 100/0; a PrepareAbort 100/0; a CompleteAbort 100/0
add a 100/0 orders-0 v=5                -> ok
describe a                              -> Ongoing 100/0 [orders-0]
`)
}

func TestEndTxnInEveryState(t *testing.T) {
	runScenario(t, `
commit a 100/0        -> INVALID_PRODUCER_ID_MAPPING
init a                -> 100/0
commit a 100/0        -> INVALID_TXN_STATE
abort a 100/0         -> INVALID_TXN_STATE

down 1
add a 100/0 orders-0  -> ok
commit a 100/0        -> ok
describe a            -> PrepareCommit 100/0 [orders-0]
commit a 100/0        -> ok
abort a 100/0         -> INVALID_TXN_STATE
up 1
sleep 1s
commit a 100/0        -> ok
abort a 100/0         -> INVALID_TXN_STATE
log                   -> a Empty 100/0; a Ongoing 100/0; a PrepareCommit 100/0; a CompleteCommit 100/0

down 1
add a 100/0 orders-0  -> ok
abort a 100/0         -> ok
abort a 100/0         -> ok
commit a 100/0        -> INVALID_TXN_STATE
up 1
sleep 1s
abort a 100/0         -> ok
commit a 100/0        -> INVALID_TXN_STATE
log                   -> a Ongoing 100/0; a PrepareAbort 100/0; a CompleteAbort 100/0
`)
}

func TestInvalidRequestsChangeNothing(t *testing.T) {
	runScenario(t, `
init ""                                      -> INVALID_REQUEST
init a 5/-1                                  -> INVALID_REQUEST
init null -1/3                               -> INVALID_REQUEST
init a timeout=0                             -> INVALID_TRANSACTION_TIMEOUT
init a timeout=900001                        -> INVALID_TRANSACTION_TIMEOUT
init a timeout=900000                        -> 100/0
add "" 100/0 orders-0                        -> INVALID_REQUEST
commit "" 100/0                              -> INVALID_REQUEST
describe ""                                  -> INVALID_REQUEST
describe b                                   -> TRANSACTIONAL_ID_NOT_FOUND
add b 100/0 orders-0                         -> INVALID_PRODUCER_ID_MAPPING
add b -1/-1 orders-0                         -> INVALID_PRODUCER_ID_MAPPING
add a 101/0 orders-0                         -> INVALID_PRODUCER_ID_MAPPING
add a 100/0 orders-0 orders-9                -> OPERATION_NOT_ATTEMPTED UNKNOWN_TOPIC_OR_PARTITION
add a 100/0 orders-0 orders-9 v=4            -> OPERATION_NOT_ATTEMPTED UNKNOWN_TOPIC_OR_PARTITION
add a 100/0 __consumer_offsets-0 orders-0    -> TOPIC_AUTHORIZATION_FAILED OPERATION_NOT_ATTEMPTED
log                                          -> a Empty 100/0
`)
}

func TestIdempotentProducersNeedNoCoordinator(t *testing.T) {
	runScenario(t, `
resign
init null timeout=-1  -> 100/0
init null 100/0       -> 101/0
ids unavailable
init null             -> COORDINATOR_LOAD_IN_PROGRESS
init a                -> NOT_COORDINATOR
add a 100/0 orders-0  -> NOT_COORDINATOR
describe a            -> NOT_COORDINATOR
list                  -> nothing
`)
}

func TestEachVersionIsFencedWithACodeThatItKnows(t *testing.T) {
	runScenario(t, `
init a                      -> 100/0
init a                      -> 100/1
init a 100/0 v=3            -> INVALID_PRODUCER_EPOCH
init a 100/0 v=4            -> PRODUCER_FENCED
add a 100/0 orders-0 v=1    -> INVALID_PRODUCER_EPOCH
add a 100/0 orders-0 v=2    -> PRODUCER_FENCED
add a 100/2 orders-0 v=5    -> PRODUCER_FENCED
offsets a 100/0 v=1         -> INVALID_PRODUCER_EPOCH
offsets a 100/0 v=2         -> PRODUCER_FENCED
commit a 100/0 v=1          -> INVALID_PRODUCER_EPOCH
commit a 100/0 v=2          -> PRODUCER_FENCED
produce a 100/0 orders-0    -> INVALID_PRODUCER_EPOCH
`)
}

func TestAbortMarkersPrecedeTheNewEpoch(t *testing.T) {
	runScenario(t, `
init a                         -> 100/0
add a 100/0 orders-0 orders-1  -> ok ok
hold 2
init a                         -> waits
sent                           -> 1: abort 100/1 @0 [orders-0]; 2: abort 100/1 @0 [orders-1]
commit a 100/0                 -> PRODUCER_FENCED
answer                         -> waits
release 2
answer                         -> 100/2
log                            -> a Empty 100/0; a Ongoing 100/0; a PrepareAbort 100/1; a CompleteAbort 100/1; a Empty 100/2
`)
}

func TestNextTransactionWaitsBrieflyForTheMarkers(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
add a 100/0 orders-0  -> ok
hold 1
commit a 100/0        -> ok
add a 100/0 orders-1  -> waits
init a 100/0          -> waits
sleep 500ms
answer                -> CONCURRENT_TRANSACTIONS
answer                -> CONCURRENT_TRANSACTIONS
add a 100/0 orders-1  -> waits
release 1
answer                -> ok
describe a            -> Ongoing 100/0 [orders-1]
`)
}

func TestProducerRaisesItsOwnEpoch(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
init a 100/0          -> 100/1
# The answer was lost.
init a 100/0          -> 100/1
init a 7/1            -> PRODUCER_FENCED
add a 100/1 orders-0  -> ok
abort a 100/1         -> ok
init a 100/1          -> 100/2
init a 100/0          -> PRODUCER_FENCED

# A new instance fences both the current producer and its retries.
init a                -> 100/3
init a 100/2          -> PRODUCER_FENCED
init a 100/1          -> PRODUCER_FENCED

# A fenced instance cannot abort its successor's transaction.
add a 100/3 orders-0  -> ok
init a 100/2          -> PRODUCER_FENCED
describe a            -> Ongoing 100/3 [orders-0]

# As in Kafka, the producer must end its transaction first.
init a 100/3          -> PRODUCER_FENCED
describe a            -> CompleteAbort 100/4 []
`)
}

func TestExhaustedEpochBringsANewProducerID(t *testing.T) {
	runScenario(t, `
given a 7/32765
init a 7/32765          -> 7/32766
init a 7/32765          -> 7/32766
ids unavailable
init a 7/32766          -> COORDINATOR_LOAD_IN_PROGRESS
ids available
init a 7/32766          -> 100/0
init a 7/32766          -> 100/0
add a 7/32766 orders-0  -> INVALID_PRODUCER_ID_MAPPING

given b 8/32766
add b 8/32766 orders-0  -> ok
init b                  -> 101/0
sent                    -> 1: abort 8/32767 @2 [orders-0]

# No client is given the last epoch, but one that guesses it overflows nothing.
given c 9/32767
add c 9/32767 orders-0  -> ok
init c                  -> 102/0
sent                    -> 1: abort 9/32767 @3 [orders-0]
`)
}

func TestTimeoutCountsFromTheFirstPartitionAndFences(t *testing.T) {
	runScenario(t, `
init a timeout=15000  -> 100/0
sleep 1m
add a 100/0 orders-0  -> ok
sleep 10s
commit a 100/0        -> ok
add a 100/0 orders-0  -> ok
sleep 10s
add a 100/0 orders-2  -> ok
failover
sleep 9s
describe a            -> Ongoing 100/0 [orders-0 orders-2]
sent                  -> 1: commit 100/0 @0 [orders-0]
sleep 1s
sent                  -> 1: abort 100/1 @1 [orders-0 orders-2]
commit a 100/0        -> PRODUCER_FENCED
init a 100/0          -> PRODUCER_FENCED
init a                -> 100/2
`)
}

func TestTimeoutAndCompletionOutlastALogThatRefusesWrites(t *testing.T) {
	runScenario(t, `
init a timeout=1000   -> 100/0
add a 100/0 orders-0  -> ok
appends NOT_ENOUGH_REPLICAS
commit a 100/0        -> COORDINATOR_NOT_AVAILABLE
sleep 25s
describe a            -> Ongoing 100/0 [orders-0]
appends ok
hold 1
sleep 5s
appends NOT_ENOUGH_REPLICAS
release 1
sleep 1m
describe a            -> PrepareAbort 100/1 [orders-0]
appends ok
sleep 1s
describe a            -> CompleteAbort 100/1 []
appends MESSAGE_TOO_LARGE
init a                -> UNKNOWN_SERVER_ERROR
appends KAFKA_STORAGE_ERROR
init a                -> NOT_COORDINATOR
`)
}

func TestOnlyIdleIDsExpire(t *testing.T) {
	runScenario(t, `
init idle                       -> 100/0
init open timeout=900000        -> 101/0
add open 101/0 orders-0         -> ok
init ending                     -> 102/0
add ending 102/0 orders-1       -> ok
down 2
commit ending 102/0             -> ok
sleep 2m
init recent                     -> 103/0
sleep 1m
list                            -> ending 102 PrepareCommit; open 101 Ongoing; recent 103 Empty
failover
add idle 100/0 orders-0         -> INVALID_PRODUCER_ID_MAPPING
init idle 100/0                 -> 104/0
init idle 100/0                 -> 104/0
`, "transactional.id.expiration.ms=150000", "transaction.remove.expired.transaction.cleanup.interval.ms=60000")
}

func TestNoMarkerOrResponseBeforePrepareIsReplicated(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
add a 100/0 orders-0  -> ok
stall
commit a 100/0        -> waits
commit a 100/0        -> waits
abort a 100/0         -> waits
sleep 10s
sent                  -> nothing
failover
answer                -> NOT_COORDINATOR
answer                -> NOT_COORDINATOR
answer                -> NOT_COORDINATOR
resume
abort a 100/0         -> ok
sent                  -> 1: abort 100/0 @1 [orders-0]
`)
}

func TestPrepareThatReplicatesLateStillSendsMarkers(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
add a 100/0 orders-0  -> ok
stall
commit a 100/0        -> waits
sleep 30s
answer                -> COORDINATOR_NOT_AVAILABLE
describe a            -> PrepareCommit 100/0 [orders-0]
sleep 5m
sent                  -> nothing
resume
sent                  -> 1: commit 100/0 @0 [orders-0]
commit a 100/0        -> ok
`)
}

func TestMarkersAreRetriedOnlyWhereTheyFailed(t *testing.T) {
	runScenario(t, `
init a                                           -> 100/0
add a 100/0 orders-0 orders-1 orders-2 orders-3  -> ok ok ok ok
markers orders-0 NOT_LEADER_FOR_PARTITION
markers orders-1 unanswered
leader orders-3
commit a 100/0                                   -> ok
sent                                             -> 1: commit 100/0 @0 [orders-0 orders-2]; 2: commit 100/0 @0 [orders-1]
describe a                                       -> PrepareCommit 100/0 [orders-0 orders-1 orders-3]
markers orders-1 ok
sleep 1h
sent                                             -> 1: commit 100/0 @0 [orders-0]; 2: commit 100/0 @0 [orders-1]

# New metadata needs no time to take effect.
markers orders-0 ok
leader orders-0 is=2
sent                                             -> 2: commit 100/0 @0 [orders-0]
leader orders-3 is=1
sent                                             -> 1: commit 100/0 @0 [orders-3]
describe a                                       -> CompleteCommit 100/0 []
`)
}

func TestPartitionsThatCanNeverTakeAMarkerAreSkipped(t *testing.T) {
	runScenario(t, `
init a                                           -> 100/0
add a 100/0 orders-0 orders-1 orders-2 orders-3  -> ok ok ok ok
delete orders-0
markers orders-1 UNKNOWN_TOPIC_OR_PARTITION
markers orders-2 UNSUPPORTED_FOR_MESSAGE_FORMAT
markers orders-3 INVALID_PRODUCER_EPOCH
commit a 100/0                                   -> ok
describe a                                       -> PrepareCommit 100/0 [orders-1]
delete orders-1
describe a                                       -> CompleteCommit 100/0 []
`)
}

func TestNextCoordinatorSendsTheMarkers(t *testing.T) {
	runScenario(t, `
init a                         -> 100/0
add a 100/0 orders-0 orders-1  -> ok ok
down 2
commit a 100/0                 -> ok
sent                           -> 1: commit 100/0 @0 [orders-0]
resign
up 2
sleep 1m
sent                           -> nothing
failover
sent                           -> 1: commit 100/0 @1 [orders-0]; 2: commit 100/0 @1 [orders-1]
commit a 100/0                 -> ok
describe a                     -> CompleteCommit 100/0 []
`)
}

func TestNewCoordinatorWithLaggingMetadataSkipsNoLivePartition(t *testing.T) {
	runScenario(t, `
init a                         -> 100/0
add a 100/0 orders-0 orders-1  -> ok ok
down 1
down 2
commit a 100/0                 -> ok
resign
delete orders-0
delete orders-1
up 1
failover
sleep 2s
leader orders-0 is=1
sent                           -> 1: commit 100/0 @1 [orders-0]
describe a                     -> PrepareCommit 100/0 [orders-1]
sleep 2s
describe a                     -> CompleteCommit 100/0 []

# A broker with no metadata at all draws no conclusion from it.
add a 100/0 orders-3           -> ok
commit a 100/0                 -> ok
delete __transaction_state-0
delete orders-3
failover
sleep 1h
list                           -> a 100 PrepareCommit
`)
}

func TestFencedMarkerIsRetriedUnderTheRisenEpoch(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
add a 100/0 orders-0  -> ok
markers orders-0 TRANSACTION_COORDINATOR_FENCED
commit a 100/0        -> ok
sent                  -> 1: commit 100/0 @0 [orders-0]
reelect
markers orders-0 ok
sleep 10ms
sent                  -> 1: commit 100/0 @1 [orders-0]
describe a            -> CompleteCommit 100/0 []
`)
}

func TestMarkersForABusyLeaderShareARequest(t *testing.T) {
	runScenario(t, `
hold 1
init a                -> 100/0
init b                -> 101/0
init c                -> 102/0
init d                -> 103/0
init e                -> 104/0
init f                -> 105/0
init g                -> 106/0
add a 100/0 orders-0  -> ok
add b 101/0 orders-0  -> ok
add c 102/0 orders-0  -> ok
add d 103/0 orders-0  -> ok
add e 104/0 orders-0  -> ok
add f 105/0 orders-2  -> ok
add g 106/0 orders-1  -> ok
abort a 100/0         -> ok
abort b 101/0         -> ok
abort c 102/0         -> ok
abort d 103/0         -> ok
sent                  -> 1: abort 100/0 @0 [orders-0]; 1: abort 101/0 @0 [orders-0]; 1: abort 102/0 @0 [orders-0]; 1: abort 103/0 @0 [orders-0]
commit e 104/0        -> ok
abort f 105/0         -> ok
commit g 106/0        -> ok
sent                  -> 2: commit 106/0 @0 [orders-1]
markers orders-2 NOT_ENOUGH_REPLICAS
release 1
sent                  -> 1: commit 104/0 @0 [orders-0] + abort 105/0 @0 [orders-2]
list PrepareAbort PrepareCommit  -> f 105 PrepareAbort
`)
}

func TestProduceToAPartitionThatWasNeverAddedIsRefused(t *testing.T) {
	runScenario(t, `
init a                                  -> 100/0
produce a 100/0 orders-0                -> TRANSACTION_ABORTABLE
add a 100/0 orders-0                    -> ok
produce a 100/0 orders-1 orders-0       -> TRANSACTION_ABORTABLE ok
produce a 100/0 orders-1 orders-0 v=10  -> INVALID_TXN_STATE ok
produce a 101/0 orders-0                -> INVALID_PRODUCER_ID_MAPPING
produce a 100/0 orders-0 orders-9       -> NOT_ENOUGH_REPLICAS UNKNOWN_TOPIC_OR_PARTITION
sent                                    -> 0: verify a v5
produce a 100/0 orders-1 orders-0 on=0  -> TRANSACTION_ABORTABLE ok
sent                                    -> nothing
log                                     -> a Empty 100/0; a Ongoing 100/0

# A write that was delayed past the end of its transaction.
hold 1
abort a 100/0                           -> ok
produce a 100/0 orders-0                -> NOT_ENOUGH_REPLICAS
release 1
produce a 100/0 orders-0                -> TRANSACTION_ABORTABLE
`)
}

func TestProduceIsRetriedWhileVerificationIsUnavailable(t *testing.T) {
	runScenario(t, `
init a                    -> 100/0
stall
add a 100/0 orders-0      -> waits
produce a 100/0 orders-0  -> waits
resume
answer                    -> ok
answer                    -> ok

down 0
produce a 100/0 orders-0  -> NOT_ENOUGH_REPLICAS
up 0
hold 0
produce a 100/0 orders-0  -> waits
sleep 30s
answer                    -> NOT_ENOUGH_REPLICAS
release 0
resign
produce a 100/0 orders-0  -> NOT_ENOUGH_REPLICAS
leader __transaction_state-0
produce a 100/0 orders-0  -> NOT_ENOUGH_REPLICAS
`)
}

func TestVerificationsShareARequestButNeverRepeatAnID(t *testing.T) {
	runScenario(t, `
init a                    -> 100/0
add a 100/0 orders-0      -> ok
hold 0
produce w 1/0 orders-0    -> waits
produce x 2/0 orders-0    -> waits
produce y 3/0 orders-0    -> waits
produce z 4/0 orders-0    -> waits
sent                      -> 0: verify w v5; 0: verify x v5; 0: verify y v5; 0: verify z v5
produce a 100/0 orders-0  -> waits
produce a 100/0 orders-1  -> waits
produce b 5/0 orders-0    -> waits
release 0
sent                      -> 0: verify a v5; 0: verify a v5 + verify b v5
answer                    -> INVALID_PRODUCER_ID_MAPPING
answer                    -> INVALID_PRODUCER_ID_MAPPING
answer                    -> INVALID_PRODUCER_ID_MAPPING
answer                    -> INVALID_PRODUCER_ID_MAPPING
answer                    -> ok
answer                    -> TRANSACTION_ABORTABLE
answer                    -> INVALID_PRODUCER_ID_MAPPING
`)
}

func TestVerificationIsSkippedOnlyIfOffOrImpossible(t *testing.T) {
	runScenario(t, `
produce a 100/0 orders-0  -> ok
sent                      -> nothing
`, "transaction.partition.verification.enable=false")

	runScenario(t, `
produce a 100/0 orders-0  -> INVALID_PRODUCER_ID_MAPPING
sent                      -> 0: ApiVersions; 0: verify a v4
downgrade
produce a 100/0 orders-0  -> ok
down 0
produce a 100/0 orders-0  -> NOT_ENOUGH_REPLICAS
`, "inter.broker.protocol.version=3.5")
}

// Kafka 3.9's protocol gives both transactions the same producer id and epoch.
func TestDelayedEndTxnCannotBeToldFromTheNextTransactions(t *testing.T) {
	runScenario(t, `
init a                -> 100/0
add a 100/0 orders-0  -> ok
commit a 100/0        -> ok
add a 100/0 orders-1  -> ok
# A copy of the first EndTxn arrives.
commit a 100/0        -> ok
sent                  -> 1: commit 100/0 @0 [orders-0]; 2: commit 100/0 @0 [orders-1]
`)
}

func TestListFilters(t *testing.T) {
	runScenario(t, `
init c                       -> 100/0
init b                       -> 101/0
init a                       -> 102/0
add b 101/0 orders-0         -> ok
sleep 5s
add c 100/0 orders-0         -> ok
list                         -> a 102 Empty; b 101 Ongoing; c 100 Ongoing
list Ongoing Dead            -> b 101 Ongoing; c 100 Ongoing
list ongoing ongoing         -> unknown ongoing
list producer=100            -> c 100 Ongoing
list Ongoing older=4999      -> b 101 Ongoing
list Ongoing older=5000      -> nothing

# A partition is not served until all of it is committed.
stall
init d                       -> waits
resign
answer                       -> NOT_COORDINATOR
reelect
list                         -> waits
sleep 1s
answer                       -> COORDINATOR_LOAD_IN_PROGRESS
`)
}
