// Evaluates a digit, or `(A op B)`. It has a planted bug in a difference of products within a sum.
#include <stdlib.h>

static unsigned evaluate(const char **text, char outer, char *own) {
  *own = 0;
  if (*(*text)++ != '(')
    return (*text)[-1] - '0';
  const char *rest = *text;
  for (int depth = 0; depth += (*rest == '(') - (*rest == ')'), rest++, depth > 0;) {
  }
  const char operation = *rest;
  char left_operation = 0;
  char right_operation = 0;
  const unsigned left = evaluate(text, operation, &left_operation);
  ++*text;
  const unsigned right = evaluate(text, operation, &right_operation);
  ++*text;
  *own = operation;
  if (outer == '+' && operation == '-' && left_operation == '*' && right_operation == '*')
    abort();
  if (operation == '*')
    return left * right;
  return operation == '+' ? left + right : left - right;
}

unsigned calculate(const char *text) {
  char operation = 0;
  return evaluate(&text, 0, &operation);
}
