package witnesstest

// A Simulation is one call's view of a state, as a Fabric peer gives it: writes are
// set aside, and reads do not see them.
type Simulation struct {
	State map[string][]byte
	// Reads has each value that was read, which is nil if there was none.
	Reads, Writes map[string][]byte
	Event         string
	Payload       []byte
}

// Simulate begins a call.
func Simulate(state map[string][]byte) *Simulation {
	return &Simulation{State: state, Reads: map[string][]byte{}, Writes: map[string][]byte{}}
}

func (s *Simulation) GetState(key string) ([]byte, error) {
	s.Reads[key] = s.State[key]
	return s.State[key], nil
}

func (s *Simulation) PutState(key string, value []byte) error {
	s.Writes[key] = value
	return nil
}

func (s *Simulation) SetEvent(name string, payload []byte) error {
	s.Event, s.Payload = name, payload
	return nil
}
