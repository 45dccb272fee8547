const readOnly = (names) => Object.fromEntries(names.split(' ').map((name) => [name, 'readonly']));
const errors = (names) => Object.fromEntries(names.split(' ').map((name) => [name, 'error']));

export default [
  {
    files: ['lungseg_app/server/**/*.js'],
    languageOptions: {
      globals: readOnly(
        'window document fetch performance AbortController Event EventTarget FormData URLSearchParams ' +
          'setTimeout clearTimeout cornerstone cornerstoneTools',
      ),
    },
    rules: {
      ...errors('no-undef no-unused-vars no-unreachable no-shadow no-var prefer-const eqeqeq no-eval no-dupe-keys'),
      'max-len': ['error', 120],
      'no-restricted-properties': ['error', { property: 'innerHTML', message: "Users' text must stay text." }],
    },
  },
];
