package proxmoxsim

import (
	"encoding/base64"
	"encoding/binary"
	"math/big"
	"strings"
)

// minRSABits is the smallest key that ssh-keygen, which Proxmox runs on each line, accepts.
const minRSABits = 1024

// checkSSHKeys requires, on each line, a key type followed by a key of that type.
func checkSSHKeys(keys string) error {
	for line := range strings.Lines(keys) {
		fields := strings.Fields(line)
		valid := len(fields) == 0 || strings.HasPrefix(fields[0], "#")
		for i := 1; i < len(fields) && !valid; i++ {
			valid = isValidKey(fields[i-1], fields[i])
		}
		if !valid {
			return newServerError("SSH public key validation error")
		}
	}
	return nil
}

func isValidKey(keyType, encoded string) bool {
	blob, err := base64.StdEncoding.DecodeString(encoded)
	parts := splitKeyParts(blob)
	if err != nil || len(parts) == 0 || string(parts[0]) != keyType {
		return false
	}
	// An RSA key is its type, its exponent and its modulus.
	return keyType != "ssh-rsa" || len(parts) == 3 && new(big.Int).SetBytes(parts[2]).BitLen() >= minRSABits
}

// splitKeyParts splits a key into the strings that it contains, each after its length.
func splitKeyParts(blob []byte) [][]byte {
	var parts [][]byte
	for len(blob) >= 4 {
		end := 4 + int64(binary.BigEndian.Uint32(blob))
		if end > int64(len(blob)) {
			break
		}
		parts, blob = append(parts, blob[4:end]), blob[end:]
	}
	return parts
}
