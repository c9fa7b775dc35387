package guard

import "context"

// Check logs in to the broker's management API as the guard would, and asks what
// only an administrator may. It changes nothing.
func (b Broker) Check(ctx context.Context) error {
	admin, err := b.admin()
	if err == nil {
		_, err = admin.Users(ctx)
	}
	return err
}
