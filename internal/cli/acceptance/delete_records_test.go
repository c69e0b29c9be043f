package acceptance

import "testing"

func TestAFileWithAFaultDeletesNoRecords(t *testing.T) {
	t.Parallel()
	w := startWorld(t, 1)
	w.ok("topics --create --topic orders")
	w.ok("topics --create --topic table --config cleanup.policy=compact")
	w.produce("--topic orders --sync", "a\nb\n")
	w.ok("topics --create --topic empty")

	for entry, phrase := range map[string]string{
		`{"topic":"table","partition":0,"offset":-1}`: "line 2: the cleanup.policy of table",
		`{"topic":"empty","partition":0,"offset":1}`:  "line 2: empty-0 ends at offset 0",
		`{"topic":"empty","partition":0}`:             `line 2: empty-0 needs an "offset"`,
		`{"topic":"empty","partition":1,"offset":0}`:  "line 2: ",
	} {
		file := w.file("trim.json", `{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":1},`+"\n"+entry+"]}")
		w.refused("delete-records --offset-json-file "+file, phrase)
	}
	w.prints("get-offsets --topic orders --time earliest", "orders:0:0\n")
}
