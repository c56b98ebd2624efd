package sim

// Sabotage breaks one rule on purpose, to show that the checks can fail. It acts in this package's glue alone.
type Sabotage string

// The rules that can be broken.
const (
	TruncateToHighWatermark Sabotage = "a follower of a new leader truncates to its own high watermark"
	SkipDivergenceCheck     Sabotage = "a leader counts a fetch without comparing epochs"
	CommitAlone             Sabotage = "a leader commits without its followers"
	ClaimCleanStop          Sabotage = "a broker that lost power claims a clean stop"
	ClaimUnsynced           Sabotage = "a follower of a synced topic claims what it has not synced"
	SkipSequenceCheck       Sabotage = "a leader does not check sequences"
	AcknowledgeRetryAtOnce  Sabotage = "a leader acknowledges a retry before its first copy is committed"
	SkipVerification        Sabotage = "a leader takes a zombie's write when the coordinator refuses it"
	SkipMarkerCheck         Sabotage = "a leader takes a late copy of a marker"
	AbortUnasked            Sabotage = "a leader aborts a slow transaction without asking its coordinator"
	ReplyBeforeCommit       Sabotage = "a coordinator replies before its records are committed"
	MarkBeforeCommit        Sabotage = "a coordinator sends markers before the prepare record is committed"
	NeverResendMarkers      Sabotage = "a new coordinator does not send the markers of a prepared transaction"
	CompleteUnmarked        Sabotage = "a coordinator completes a transaction whose markers went unanswered"
	LoadWithoutMarkers      Sabotage = "a new group coordinator passes over markers"
	SkipCommitFence         Sabotage = "a transaction's offsets are not fenced by member"
	IgnoreAbortedList       Sabotage = "a committed read lists no aborted transaction"
	DropMarkersEarly        Sabotage = "a replica drops tombstones and markers that another still needs"
)
