package proxmox

import (
	"crypto/rsa"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	byteOrderMark = "\ufeff"
	// maxKeyBytes is below the 64 KiB request size limit of older releases.
	maxKeyBytes = 32 << 10
	// minRSABits is the minimum that ssh-keygen, which Proxmox runs on each key, accepts.
	minRSABits = 1024
)

// parseKeys converts the contents of key files to a set of authorized_keys lines. Errors quote
// nothing, because a file passed by mistake may contain a secret.
func parseKeys(files []string) ([]string, error) {
	const attribute = "ssh_public_keys"
	var keys []string
	for _, file := range files {
		if strings.Contains(file, "PRIVATE KEY") || strings.Contains(file, "PuTTY-User-Key-File") {
			return nil, lease.NewAttributeError(attribute, "contains a private key: use the public key, from the .pub file")
		}
		for i, line := range strings.Split(strings.TrimPrefix(file, byteOrderMark), "\n") {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
			if err != nil || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
				return nil, lease.NewAttributeError(attribute,
					`has an element whose line %d is not an OpenSSH public key, as in "ssh-ed25519 AAAA..."; read a file with file()`, i+1)
			}
			parts := []string{strings.Join(options, ","), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))}
			keys = append(keys, strings.Join(slices.Concat(parts, strings.Fields(comment)), " "))
		}
	}
	keys = backend.NormalizeSet(keys)
	if size := len(strings.Join(keys, "\n")); size > maxKeyBytes {
		return nil, lease.NewAttributeError(attribute, "has %d bytes of keys; the limit is %d", size, maxKeyBytes)
	}
	return keys, nil
}

// isWeakKey reports whether line, which parseKeys returned, is an RSA key of under minRSABits.
func isWeakKey(line string) bool {
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(line))
	cryptoKey, ok := key.(ssh.CryptoPublicKey)
	if !ok {
		return false
	}
	rsaKey, ok := cryptoKey.CryptoPublicKey().(*rsa.PublicKey)
	return ok && rsaKey.N.BitLen() < minRSABits
}
