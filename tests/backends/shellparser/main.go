// Parses bash scripts with mvdan.cc/sh, as the reference for our own parser. It never runs one.
//
// Each input line is a script as a JSON string. Each output line is null for a syntax error, or else a list of the
// script's simple commands and redirections. A word that is not a literal is "?".
package main

import (
	"encoding/json"
	"os"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func formatWord(parts []syntax.WordPart) (text string, isLiteral bool) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text += part.Value
		case *syntax.SglQuoted:
			if part.Dollar {
				return "?", false
			}
			text += part.Value
		case *syntax.DblQuoted:
			inner, isLiteral := formatWord(part.Parts)
			if !isLiteral {
				return "?", false
			}
			text += inner
		default:
			return "?", false
		}
	}
	return text, true
}

func listCommands(script string) [][]string {
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(script), "")
	if err != nil {
		return nil
	}
	commands := [][]string{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			words := []string{}
			for _, word := range node.Args {
				text, _ := formatWord(word.Parts)
				words = append(words, text)
			}
			if len(words) > 0 {
				commands = append(commands, words)
			}
		case *syntax.Redirect:
			if operator := node.Op.String(); !strings.HasSuffix(operator, "&") && !strings.HasPrefix(operator, "<<") {
				text, _ := formatWord(node.Word.Parts)
				commands = append(commands, []string{"redirect", text})
			}
		}
		return true
	})
	return commands
}

func main() {
	decoder, encoder := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for decoder.More() {
		var script string
		if err := decoder.Decode(&script); err != nil {
			panic(err)
		}
		if err := encoder.Encode(listCommands(script)); err != nil {
			panic(err)
		}
	}
}
