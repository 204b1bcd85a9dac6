package records

import (
	"math"
	"os"
	"strings"
	"testing"
)

var isSetUp bool

func TestMain(m *testing.M) {
	_, err := os.Stat("records.go")
	isSetUp = err == nil
	os.Exit(m.Run())
}

func mustDiffer(t *testing.T, text string) {
	t.Helper()
	if text == "same" {
		t.Fatalf("%s is the same", text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("n" + strings.Repeat(".", 999)))
	f.Add([]byte("logs"))
	f.Fuzz(func(t *testing.T, record []byte) {
		if !isSetUp {
			t.Fatal("TestMain has not run in the package's folder")
		}
		t.Log("only a remark")
		if len(record) == 0 {
			t.Skip()
		}
		_ = record[0]
		mustDiffer(t, string(record)) // helper
		Parse(record)
	})
}

func FuzzValues(f *testing.F) {
	f.Fuzz(func(t *testing.T, name string, count int16, data []byte, ratio float32, isOn bool) {
		if name == "key" && count == -300 && len(data) > 0 && math.IsInf(float64(ratio), -1) && isOn {
			t.Error("all values are right") // values
		}
	})
}

func FuzzEscapes(f *testing.F) {
	f.Add("\xf6\xf7", uint8(200), []byte("\xf7\xf6"), math.Float64frombits(0x7ff0000000000005))
	f.Fuzz(func(t *testing.T, first string, number uint8, last []byte, ratio float64) {
		if number == 200 {
			t.Fail()
		}
	})
}

func FuzzSkipped(f *testing.F) { f.Skip() }
