package proxmoxsim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// serveStatusText prints the record as "name value" lines, for a shell script.
// Guests are those that requests created.
func (s *Server) serveStatusText(w http.ResponseWriter, _ *http.Request) {
	counts, guests := s.Counts(), s.ListCreatedGuests()
	var text strings.Builder
	fmt.Fprintf(&text, "clones_requested %d\nclones_in_progress %d\ncreates_requested %d\nguests_created %d\nguests_held %d\nviolations %d\n",
		counts.ClonesRequested, counts.ClonesInProgress, counts.CreatesRequested, counts.GuestsCreated, len(guests), len(s.Violations()))
	for _, g := range guests {
		fmt.Fprintf(&text, "guest %d %s %s %s\n", g.VMID, g.Kind, g.Node, (&guest{Guest: g}).collectStats().status)
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write([]byte(text.String()))
}

func (s *Server) serveStatusJSON(w http.ResponseWriter, _ *http.Request) {
	guests := s.ListCreatedGuests()
	for _, g := range guests {
		delete(g.Config, "cipassword")
	}
	body, err := json.Marshal(struct {
		Counts
		GuestsHeld int      `json:"guests_held"`
		Guests     []Guest  `json:"guests"`
		Violations []string `json:"violations"`
	}{s.Counts(), len(guests), guests, append([]string{}, s.Violations()...)})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	response{status: http.StatusOK, body: body}.send(w)
}
