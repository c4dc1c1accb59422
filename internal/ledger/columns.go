package ledger

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"time"
)

// A column converts between a field and its stored form. Each type contains only a pointer, so that
// converting it to an interface does not allocate: a lease has more than 40 columns.
type (
	textColumn[T ~string] struct{ field *T }
	jsonColumn[T any]     struct{ field *T }
	boolColumn            struct{ field *bool }
	durationColumn        struct{ field *time.Duration }
	timestampColumn       struct{ field *time.Time }
)

func bindText[T ~string](field *T) textColumn[T]       { return textColumn[T]{field} }
func bindJSON[T any](field *T) jsonColumn[T]           { return jsonColumn[T]{field} }
func bindBool(field *bool) boolColumn                  { return boolColumn{field} }
func bindDuration(field *time.Duration) durationColumn { return durationColumn{field} }
func bindTimestamp(field *time.Time) timestampColumn   { return timestampColumn{field} }

// convertStoredValue converts a driver's value to S. NULL is the zero value.
func convertStoredValue[S string | int64](source any) (S, error) {
	if value, ok := source.(S); ok {
		return value, nil
	}
	var stored sql.Null[S]
	err := stored.Scan(source)
	return stored.V, err
}

func (c textColumn[T]) Value() (driver.Value, error) { return string(*c.field), nil }

func (c textColumn[T]) Scan(source any) error {
	text, err := convertStoredValue[string](source)
	*c.field = T(text)
	return err
}

func (c jsonColumn[T]) Value() (driver.Value, error) {
	data, err := json.Marshal(*c.field)
	return string(data), err
}

func (c jsonColumn[T]) Scan(source any) error {
	text, err := convertStoredValue[string](source)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), c.field)
}

func (c boolColumn) Value() (driver.Value, error) {
	if *c.field {
		return int64(1), nil
	}
	return int64(0), nil
}

func (c boolColumn) Scan(source any) error {
	storedValue, err := convertStoredValue[int64](source)
	*c.field = storedValue != 0
	return err
}

func (c durationColumn) Value() (driver.Value, error) { return c.field.Microseconds(), nil }

func (c durationColumn) Scan(source any) error {
	microseconds, err := convertStoredValue[int64](source)
	*c.field = time.Duration(microseconds) * time.Microsecond
	return err
}

func (c timestampColumn) Value() (driver.Value, error) {
	if c.field.IsZero() {
		return int64(0), nil
	}
	return c.field.UnixMicro(), nil
}

func (c timestampColumn) Scan(source any) error {
	microseconds, err := convertStoredValue[int64](source)
	if microseconds != 0 {
		*c.field = time.UnixMicro(microseconds).UTC()
	}
	return err
}
