package topic

import "testing"

func TestADeliveryHasOneSpelling(t *testing.T) {
	consumer, id, source, ok := SplitDelivery(DeliveryPrefix("recycler", 42) + "/factory/bins/7")
	if !ok || consumer != "recycler" || id != 42 || source != "factory/bins/7" {
		t.Errorf("got %q, %d, %q, %v", consumer, id, source, ok)
	}
	if id, ok := QueueAgreement(AgreementQueue(42)); !ok || id != 42 {
		t.Errorf("the queue is that of %d, %v", id, ok)
	}
	for _, id := range []string{"", "0", "042", "+42", "-1", "4 2", "#", "18446744073709551616"} {
		if _, _, _, ok := SplitDelivery("recycler/agreements/" + id + "/factory/x"); ok {
			t.Errorf("%q names an agreement in a topic", id)
		}
		if _, ok := QueueAgreement("foil:agreement:" + id); ok {
			t.Errorf("%q names an agreement in a queue", id)
		}
	}
	for _, other := range []string{"recycler/agreements/42", "recycler/bins/42/x", "42"} {
		if _, _, _, ok := SplitDelivery(other); ok {
			t.Errorf("%q is a delivery", other)
		}
	}
}
