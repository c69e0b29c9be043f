package authz

import "github.com/twmb/franz-go/pkg/kmsg"

// Decision says how to serve what a rule has left of a request. The zero value
// serves it as it is.
type Decision struct {
	// Response, if set, is sent instead of calling the handler.
	Response kmsg.Response
	// Amend, if set, adds the denied items to the handler's response, and removes
	// what the client may not see.
	Amend func(kmsg.Response)
	// AllowTopic, if set, checks topics that come up while the request is served:
	// those in a fetch session, and those that Metadata would auto-create.
	AllowTopic func(name string) bool
}

// Amend returns the Decision to serve the request, and then edit the response.
func Amend[Resp kmsg.Response](edit func(Resp)) Decision {
	return Decision{Amend: func(resp kmsg.Response) { edit(resp.(Resp)) }}
}

// Append returns the Decision to add denied items to a list in the response.
func Append[Resp kmsg.Response, Result any](denied []Result, list func(Resp) *[]Result) Decision {
	if len(denied) == 0 {
		return Decision{}
	}
	return Amend(func(resp Resp) { *list(resp) = append(*list(resp), denied...) })
}

// Filter removes from a request's list the items that fail check, and returns
// an error result for each. An emptied list does not become nil, which in some
// requests asks for everything.
func Filter[Item, Result any](items *[]Item, check func(Item) error, result func(Item, error) Result) (denied []Result) {
	kept := (*items)[:0]
	for _, item := range *items {
		if err := check(item); err != nil {
			denied = append(denied, result(item, err))
		} else {
			kept = append(kept, item)
		}
	}
	*items = kept
	return denied
}
