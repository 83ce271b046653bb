// An OpenID provider for tests: zitadel/oidc's example server, on loopback, with a claim for groups.
//
//	provider PORT USERS_FILE REDIRECT_URI
package main

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
)

type withGroups struct {
	*storage.Storage
	users map[string]struct{ Groups []string }
}

func (s withGroups) SetUserinfoFromToken(ctx context.Context, info *oidc.UserInfo, token, subject, origin string) error {
	info.AppendClaims("groups", s.users[subject].Groups)
	return s.Storage.SetUserinfoFromToken(ctx, info, token, subject, origin)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	address, file, redirect := "127.0.0.1:"+os.Args[1], os.Args[2], os.Args[3]
	clients := map[string]*storage.Client{"console": storage.WebClient("console", "the client's secret", redirect)}
	store := withGroups{Storage: storage.NewStorageWithClients(must(storage.StoreFromFile(file)), clients)}
	must(0, json.Unmarshal(must(os.ReadFile(file)), &store.users))
	log.Fatal(http.ListenAndServe(address, exampleop.SetupServer("http://"+address+"/", store, slog.Default(), false)))
}
