package faultproxy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// RewordErrors applies [Reword] to the text of every error response that the upstream sends from
// now on. The status, the headers and the structure of a JSON body are unchanged.
func (p *Proxy) RewordErrors() { p.runLocked(func() { p.rewordsErrors = true }) }

var tokenPattern = regexp.MustCompile(`\S+`)

// Reword returns a message as an unknown release of its server might format it. Every token changes,
// except those with a digit, which are IDs. Different messages stay different.
func Reword(message string) string {
	return tokenPattern.ReplaceAllStringFunc(message, func(match string) string {
		if strings.ContainsAny(match, "0123456789") {
			return match
		}
		return strings.Map(rotateLetter, match)
	})
}

func rotateLetter(r rune) rune {
	const offset, letterCount = 7, 26
	for _, first := range "aA" {
		if first <= r && r < first+letterCount {
			return first + (r-first+offset)%letterCount
		}
	}
	return r
}

// rewordResponse changes a response's reason phrase, unless it is the standard one, and its body.
func rewordResponse(response *http.Response) error {
	if reason := strings.TrimPrefix(response.Status, strconv.Itoa(response.StatusCode)+" "); reason != http.StatusText(response.StatusCode) {
		response.Status = fmt.Sprintf("%d %s", response.StatusCode, Reword(reason))
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	var document any
	if json.Unmarshal(body, &document) != nil {
		body = []byte(Reword(string(body)))
	} else if body, err = json.Marshal(rewordJSON(document, false)); err != nil {
		return err
	}
	response.Body, response.ContentLength, response.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return nil
}

// rewordJSON changes every string under the keys "message" and "errors".
func rewordJSON(value any, isMessage bool) any {
	switch typed := value.(type) {
	case string:
		if isMessage {
			return Reword(typed)
		}
	case []any:
		for i, element := range typed {
			typed[i] = rewordJSON(element, isMessage)
		}
	case map[string]any:
		for key, member := range typed {
			typed[key] = rewordJSON(member, isMessage || key == "message" || key == "errors")
		}
	}
	return value
}
