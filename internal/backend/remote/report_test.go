package remote

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// However a stream is split into writes, the filter extracts the report and changes nothing else.
func FuzzReportFilter(f *testing.F) {
	const tag = "~tag:"
	f.Add("prefix~", "after\n~tag:again\n", uint8(0), true)
	f.Add("~ta~t", "", uint8(2), true)
	f.Add("ends like a ~tag", "", uint8(1), false)
	f.Fuzz(func(t *testing.T, before, after string, chunkSize uint8, reported bool) {
		if strings.Contains(before, tag) {
			t.Skip()
		}
		stream, expected := before+tag+"12 34\n"+after, "12 34"
		if !reported {
			stream, expected, after = before, "", ""
		}
		var actualBefore, actualAfter bytes.Buffer
		filter := newReportFilter(tag, &actualBefore, &actualAfter)
		for chunk := range slices.Chunk([]byte(stream), int(chunkSize)+1) {
			if n, err := filter.Write(chunk); n != len(chunk) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(chunk), err)
			}
		}
		filter.flush()
		if actual := filter.report; actual != expected || actualBefore.String() != before || actualAfter.String() != after {
			t.Errorf("%q became %q, the report %q, and %q", stream, &actualBefore, actual, &actualAfter)
		}
	})
}
