package sdk

import (
	"fmt"
	"log/slog"

	"github.com/hyperledger/fabric-sdk-go/pkg/core/logging/api"
)

// logger keeps the SDK off the standard output. Its warnings are debug records of
// the default logger, since it has one logger for the whole process, and since any
// failure that matters also comes back as an error.
type logger struct{}

func (l logger) GetLogger(string) api.Logger { return l }

func note(text string) { slog.Debug("Fabric's SDK says", "text", text) }

func (logger) Debug(...any)              {}
func (logger) Debugf(string, ...any)     {}
func (logger) Debugln(...any)            {}
func (logger) Info(...any)               {}
func (logger) Infof(string, ...any)      {}
func (logger) Infoln(...any)             {}
func (logger) Print(...any)              {}
func (logger) Printf(string, ...any)     {}
func (logger) Println(...any)            {}
func (logger) Warn(v ...any)             { note(fmt.Sprint(v...)) }
func (logger) Warnf(f string, v ...any)  { note(fmt.Sprintf(f, v...)) }
func (logger) Warnln(v ...any)           { note(fmt.Sprint(v...)) }
func (logger) Error(v ...any)            { note(fmt.Sprint(v...)) }
func (logger) Errorf(f string, v ...any) { note(fmt.Sprintf(f, v...)) }
func (logger) Errorln(v ...any)          { note(fmt.Sprint(v...)) }
func (logger) Panic(v ...any)            { panic(fmt.Sprint(v...)) }
func (logger) Panicf(f string, v ...any) { panic(fmt.Sprintf(f, v...)) }
func (logger) Panicln(v ...any)          { panic(fmt.Sprint(v...)) }
func (logger) Fatal(v ...any)            { panic(fmt.Sprint(v...)) }
func (logger) Fatalf(f string, v ...any) { panic(fmt.Sprintf(f, v...)) }
func (logger) Fatalln(v ...any)          { panic(fmt.Sprint(v...)) }
