package console

import (
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/admin"
)

// scramIterations is twice the least that SCRAM allows.
const scramIterations = 8192

func (v *visit) users() (kadm.DescribedUserSCRAMs, error) {
	return kadm.NewClient(v.client.Client).DescribeUserSCRAMs(v.ctx)
}

func showUsers(v *visit) (any, error) {
	users, err := v.users()
	return paginate(v, "page", search(v, users.Sorted(), func(u kadm.DescribedUserSCRAM) string { return u.User })), err
}

// setPassword sets both mechanisms, so that the old password lives on in neither.
func setPassword(v *visit) (string, error) {
	name, password := v.Field("user"), v.r.PostForm.Get("password")
	if name == "" || password == "" {
		return "", invalidf("A user needs a name and a password.")
	}
	users, err := v.users()
	if err != nil {
		return "", err
	}
	if _, exists := users[name]; exists && v.Field("replace") == "" {
		return "", invalidf("The user %s exists. To give it this password, tick the box for that.", name)
	}
	var upserts []kadm.UpsertSCRAM
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		upserts = append(upserts, kadm.UpsertSCRAM{User: name, Mechanism: mechanism, Iterations: scramIterations, Password: password})
	}
	return done("/users", "password-set"), admin.AlterCredentials(v.ctx, v.client, nil, upserts)
}

func deleteUser(v *visit) (string, error) {
	name := v.Raw("name")
	if err := v.confirm(name); err != nil {
		return "", err
	}
	users, err := v.users()
	if err != nil {
		return "", err
	}
	var deletions []kadm.DeleteSCRAM
	for _, credential := range users[name].CredInfos {
		deletions = append(deletions, kadm.DeleteSCRAM{User: name, Mechanism: credential.Mechanism})
	}
	if len(deletions) == 0 {
		return "", admin.NotFound("user", name, nil)
	}
	return done("/users", "user-deleted"), admin.AlterCredentials(v.ctx, v.client, deletions, nil)
}
