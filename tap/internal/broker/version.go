package broker

import "fmt"

// A Version is RabbitMQ's. The zero value, for one that is not known, is before all others.
type Version struct{ Major, Minor int }

// ParseVersion reads the beginning of a text such as 3.10.8.
func ParseVersion(text string) (v Version) {
	if _, err := fmt.Sscanf(text, "%d.%d", &v.Major, &v.Minor); err != nil {
		return Version{}
	}
	return v
}

// Before reports whether v is older than major.minor.
func (v Version) Before(major, minor int) bool {
	return v.Major < major || v.Major == major && v.Minor < minor
}

// Version returns what the broker said of itself.
func (c *AMQP) Version() Version {
	text, _ := c.Properties["version"].(string)
	return ParseVersion(text)
}
