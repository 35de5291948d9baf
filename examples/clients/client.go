// mycache from go-redis, on the demo's database.
//
// This is version 5, which Debian packages. In later ones a call is client.Do(ctx, "MYCACHE.GET", ...).
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	redis "gopkg.in/redis.v5"
)

type user struct{ Name string }

func decode(command *redis.StringCmd, into interface{}) {
	if err := json.Unmarshal([]byte(command.Val()), into); err != nil {
		log.Fatal(command.Err(), err)
	}
}

func main() {
	port := os.Getenv("REDIS_PORT")
	if port == "" {
		port = "6379"
	}
	// A pool gives each goroutine its own connection, so one miss holds up no other call.
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + port})
	call := func(arguments ...interface{}) *redis.StringCmd {
		command := redis.NewStringCmd(arguments...)
		client.Process(command)
		return command
	}

	var first, second user
	decode(call("MYCACHE.GET", "users", 1, "JSON"), &first)
	fmt.Println(first.Name)

	if call("MYCACHE.GET", "users", 9, "JSON").Err() == redis.Nil {
		fmt.Println("no user 9")
	}

	var lines []struct{ Item string }
	decode(call("MYCACHE.QUERY", "user_orders", 1, "JSON"), &lines)
	fmt.Println(lines[0].Item, lines[1].Item)

	// TxPipeline is a MULTI, in which a miss is the error WOULDBLOCK.
	pipeline := client.Pipeline()
	one := redis.NewStringCmd("MYCACHE.GET", "users", 1, "JSON")
	two := redis.NewStringCmd("MYCACHE.GET", "users", 2, "JSON")
	pipeline.Process(one)
	pipeline.Process(two)
	if _, err := pipeline.Exec(); err != nil {
		log.Fatal(err)
	}
	decode(one, &first)
	decode(two, &second)
	fmt.Println(first.Name, second.Name)

	fmt.Println(strings.Fields(call("MYCACHE.GET", "missing", 1).Err().Error())[0])
}
