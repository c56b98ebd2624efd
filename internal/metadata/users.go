package metadata

import "iter"

// User is someone who logs in with SCRAM. A record of a user without credentials removes the user.
type User struct {
	Name   string      `cbor:"1,keyasint"`
	SHA256 *Credential `cbor:"2,keyasint,omitempty"`
	SHA512 *Credential `cbor:"3,keyasint,omitempty"`
}

// Credential is what RFC 5802 has a server keep of a password.
type Credential struct {
	Salt       []byte `cbor:"1,keyasint"`
	Iterations int32  `cbor:"2,keyasint"`
	StoredKey  []byte `cbor:"3,keyasint"`
	ServerKey  []byte `cbor:"4,keyasint"`
}

// User returns the user of that name, who has no credentials if there is none.
func (m *Image) User(name string) User {
	user, _ := m.users.get(User{Name: name})
	user.Name = name
	return user
}

// Users yields the users by name.
func (m *Image) Users() iter.Seq[User] { return m.users.from(User{}) }

// SharesUsers reports whether no user has changed between two images. It may miss that they are the same.
func (m *Image) SharesUsers(other *Image) bool { return m.users == other.users }

// Exists reports whether the user has a credential.
func (u User) Exists() bool { return u.SHA256 != nil || u.SHA512 != nil }

func (d *Draft) setUser(user User) {
	d.users = d.users.writable(d, func(a, b User) bool { return a.Name < b.Name })
	if user.Exists() {
		d.users.tree.ReplaceOrInsert(user)
	} else {
		d.users.tree.Delete(user)
	}
}
