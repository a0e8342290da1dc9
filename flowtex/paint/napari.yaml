name: flowtex
display_name: flowtex
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: flowtex.paint
      title: Paint, see, correct
      python_name: flowtex.paint.window.start:Start
  widgets:
    - command: flowtex.paint
      display_name: Paint, see, correct
