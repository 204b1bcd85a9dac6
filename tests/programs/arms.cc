// Each line that ends in "region" begins one, at every optimisation level and under every sanitizer.
void left(int);
void right(int);
void finish();

void choose(int n, const int *values) {
  if (n > 3)
    left(values[n] + n); // region
  else
    right(n * n); // region
  finish();
}

void plain(int n, const int *values) {
  left(values[n] / n);
  finish();
}
