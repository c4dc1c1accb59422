package model

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

// PrivateState is the framework's private state, whose type is not exported, or a [PrivateData].
type PrivateState interface {
	GetKey(ctx context.Context, key string) ([]byte, diag.Diagnostics)
	SetKey(ctx context.Context, key string, value []byte) diag.Diagnostics
}

// PrivateData is private state as the framework stores it.
type PrivateData map[string][]byte

// DecodePrivateData reports false for data that only the framework can handle: its own keys start with a dot.
func DecodePrivateData(encoded []byte) (data PrivateData, ok bool) {
	data = PrivateData{}
	if len(encoded) > 0 && (json.Unmarshal(encoded, &data) != nil || data == nil) {
		return nil, false
	}
	for key := range data {
		if strings.HasPrefix(key, ".") {
			return nil, false
		}
	}
	return data, true
}

// Encode returns the data in the protocol's format.
func (d PrivateData) Encode() []byte {
	if len(d) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(d) // marshaling bytes cannot fail
	return encoded
}

// GetKey implements [PrivateState].
func (d PrivateData) GetKey(_ context.Context, key string) ([]byte, diag.Diagnostics) {
	return d[key], nil
}

// SetKey implements [PrivateState].
func (d PrivateData) SetKey(_ context.Context, key string, value []byte) diag.Diagnostics {
	if d[key] = value; value == nil {
		delete(d, key)
	}
	return nil
}

// A PrivateKey identifies a value in private state.
type PrivateKey[T any] string

// Read returns the zero value if the key is absent.
func (k PrivateKey[T]) Read(ctx context.Context, private PrivateState, diags *diag.Diagnostics) (value T) {
	data, readDiags := private.GetKey(ctx, string(k))
	diags.Append(readDiags...)
	if len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil {
			diags.AddError(string(diagnostic.CodeInvalid), "The lease's private state is corrupt: "+err.Error())
		}
	}
	return value
}

func (k PrivateKey[T]) Write(ctx context.Context, private PrivateState, value T, diags *diag.Diagnostics) {
	data, _ := json.Marshal(value) // marshaling these types cannot fail
	diags.Append(private.SetKey(ctx, string(k), data)...)
}

// Delete removes the value.
func (k PrivateKey[T]) Delete(ctx context.Context, private PrivateState, diags *diag.Diagnostics) {
	diags.Append(private.SetKey(ctx, string(k), nil)...)
}
