package wire

// Values counts the values in JSON without building them, an empty object or list
// as two. It may be wrong about malformed input, which the decoder refuses anyway.
func Values(data []byte) int {
	values, inString := 1, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++
			}
		case c == ',' || c == '{' || c == '[':
			values++
		}
	}
	return values
}
