name: note
tags: [one, 2]
