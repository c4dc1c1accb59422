package ledger

import (
	"context"
)

// CheckFormat rereads the format version, to detect a migration that occurs while the ledger is open.
func (l *Ledger) CheckFormat(ctx context.Context) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := l.getDatabase(ctx)
		if err != nil {
			return err
		}
		_, err = readFormat(ctx, db)
		return l.wrapError(err)
	})
}
