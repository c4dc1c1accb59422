package backend

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

const (
	// MaxResponseBytes is the size limit of a response from a backend.
	MaxResponseBytes = 16 << 20
	// maxArrayElements limits all arrays of a response together. A decoder allocates a struct for each
	// element, which can be a hundred times the size of its text.
	maxArrayElements = 200_000
	// maxStreamBytes is the size limit of a response that [WithStreamLimit] has marked.
	maxStreamBytes = 64 << 20
)

var errTooManyElements = fmt.Errorf("the response exceeds the limit of %d array elements", maxArrayElements)

type streamKey struct{}

// WithStreamLimit marks a request whose response is not one JSON document, such as a log or a pull's progress.
func WithStreamLimit(ctx context.Context) context.Context {
	return context.WithValue(ctx, streamKey{}, true)
}

// LimitResponses returns a transport whose response bodies return a read error once they exceed a limit.
func LimitResponses(next http.RoundTripper) http.RoundTripper {
	return RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		switch {
		case err != nil:
			return nil, err
		case r.Context().Value(streamKey{}) != nil:
			response.Body = http.MaxBytesReader(nil, response.Body, maxStreamBytes)
		default:
			response.Body = &elementLimiter{ReadCloser: http.MaxBytesReader(nil, response.Body, MaxResponseBytes)}
		}
		return response, nil
	})
}

// An elementLimiter counts the array elements of the JSON that is read through it, by their commas.
type elementLimiter struct {
	io.ReadCloser
	// brackets is the stack of open brackets and braces.
	brackets          []byte
	inString, escaped bool
	elementCount      int
}

func (l *elementLimiter) Read(buffer []byte) (int, error) {
	n, err := l.ReadCloser.Read(buffer)
	for _, char := range buffer[:n] {
		switch depth := len(l.brackets); {
		case l.escaped:
			l.escaped = false
		case l.inString:
			l.inString, l.escaped = char != '"', char == '\\'
		case char == '"':
			l.inString = true
		case char == '[', char == '{':
			l.brackets = append(l.brackets, char)
		case depth == 0:
		case char == ']', char == '}':
			l.brackets = l.brackets[:depth-1]
		case char == ',' && l.brackets[depth-1] == '[':
			l.elementCount++
		}
	}
	if l.elementCount >= maxArrayElements {
		return 0, errTooManyElements
	}
	return n, err
}
